/* Correct programs, and wrong ones, for valgrind and the sanitizers. */
#include "qp.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

enum { LENGTH = 64, ROUNDS = 20 };

static void close_domain(struct ibv_pd *pd)
{
	struct ibv_context *context = pd->context;

	CHECK(!ibv_dealloc_pd(pd) && !ibv_close_device(context));
}

static void close_qp(struct ibv_qp *qp)
{
	struct ibv_cq *cq = qp->send_cq;

	CHECK(!ibv_destroy_qp(qp) && !ibv_destroy_cq(cq));
}

/* Receives into memory that was never initialised, and looks at byte `seen` of it. */
static void receive_and_look(size_t seen)
{
	struct ibv_pd *pd = new_pd();
	struct ibv_qp *qp = loopback_qp(pd);
	char *memory = malloc(3 * LENGTH);
	struct ibv_mr *mr = register_memory(pd, memory, 3 * LENGTH);

	memset(memory, 'x', LENGTH);
	post_receive(qp, part_of(mr, LENGTH, 2 * LENGTH));
	post_request(qp, IBV_WR_SEND, part_of(mr, 0, LENGTH), NULL, 0);
	CHECK(next_completion(qp->send_cq).status == IBV_WC_SUCCESS && next_completion(qp->send_cq).status == IBV_WC_SUCCESS);
	if (memory[LENGTH + seen] != 'x')
		puts("another byte");
	CHECK(!ibv_dereg_mr(mr));
	free(memory);
	close_qp(qp);
	close_domain(pd);
}

CASE(reads_received_bytes) { receive_and_look(LENGTH - 1); }
CASE(reads_past_the_message) { receive_and_look(LENGTH); }

CASE(uses_a_destroyed_region)
{
	static char memory[8];
	struct ibv_mr *mr = register_memory(new_pd(), memory, sizeof memory);

	CHECK(!ibv_dereg_mr(mr));
	printf("%u\n", mr->lkey);
}

CASE(resolves_and_forks)
{
	struct sockaddr_in self = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	struct rdma_cm_id *id;

	CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) && !rdma_resolve_addr(id, NULL, (struct sockaddr *)&self, 1000));
	CHECK(!rdma_destroy_id(id));
	pid_t child = fork();
	if (!child) {
		receive_and_look(0);
		_exit(0);
	}
	CHECK(status_of(child) == 0);
}

static struct ibv_qp *shared_qp;
static int buffers[ROUNDS + 1], unordered;

static void *reuse_completed_buffers(void *unused)
{
	for (int round = 0; round < ROUNDS; round++) {
		CHECK(next_completion(shared_qp->send_cq).status == IBV_WC_SUCCESS);
		buffers[round] = 0;
	}
	unordered++;
	return NULL;
}

/* One thread fills each buffer and posts it, and another reuses it after its completion. */
static void hand_over_buffers(bool races)
{
	struct ibv_pd *pd = new_pd();
	struct ibv_mr *mr = register_memory(pd, buffers, sizeof buffers);
	pthread_t thread;

	shared_qp = loopback_qp(pd);
	CHECK(!pthread_create(&thread, NULL, reuse_completed_buffers, NULL));
	for (int round = 0; round < ROUNDS; round++) {
		struct ibv_sge sge = part_of(mr, round * sizeof *buffers, sizeof *buffers);
		struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {(uintptr_t)&buffers[ROUNDS], mr->rkey}};
		buffers[round] = round;
		while (ibv_post_send(shared_qp, &wr, &bad) == ENOMEM)
			usleep(100);
	}
	if (races)
		unordered++;
	CHECK(!pthread_join(thread, NULL) && !ibv_dereg_mr(mr));
	close_qp(shared_qp);
	close_domain(pd);
}

CASE(completions_order_buffers) { hand_over_buffers(false); }
CASE(races_after_posting) { hand_over_buffers(true); }

CASE(main_thread_exits)
{
	close_domain(new_pd());
	pthread_exit(NULL);
}
