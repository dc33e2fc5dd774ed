/*
 * READs from a process that computes on the one core that it is bound to, as an MPI rank does.
 * `busy_target bound` and `busy_target idle` print the 99th percentile in microseconds.
 */
#include "../../preload/testdata/qp.h"

#include <sched.h>
#include <sys/prctl.h>

enum { READS = 1000, PAUSE_MICROSECONDS = 200 };

static int compare(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static void bind_to_this_core(void)
{
	cpu_set_t core;

	CPU_ZERO(&core);
	CPU_SET(sched_getcpu(), &core);
	CHECK(!sched_setaffinity(0, sizeof core, &core));
}

static void run(bool target_computes)
{
	static double times[READS];
	int peer;
	bool is_target = !fork_with_socket(&peer);

	if (is_target) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		bind_to_this_core();
	}
	struct ibv_pd *pd = new_pd();
	struct ibv_qp *qp = qp_to_peer(pd, peer);
	struct ibv_mr *memory = register_memory(pd, map_pages(1), 8);
	void *remote = (void *)exchange(peer, (uintptr_t)memory->addr);
	uint32_t rkey = exchange(peer, memory->rkey);
	while (is_target)
		if (!target_computes)
			pause();

	for (int i = 0; i < READS; i++) {
		usleep(PAUSE_MICROSECONDS);
		double start = seconds();
		post_request(qp, IBV_WR_RDMA_READ, part_of(memory, 0, 8), remote, rkey);
		CHECK(next_completion(qp->send_cq).status == IBV_WC_SUCCESS);
		times[i] = seconds() - start;
	}
	qsort(times, READS, sizeof *times, compare);
	printf("%.1f\n", times[READS * 99 / 100] * 1e6);
}

CASE(bound) { run(true); }
CASE(idle) { run(false); }
