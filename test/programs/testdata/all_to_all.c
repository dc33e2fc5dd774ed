// Each of N processes WRITEs 10 times 64 KiB to every other, and checks what it was sent.
// Usage: all_to_all N. It prints how far the host's available memory fell.
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_RANKS = 254, LENGTH = 64 << 10, ROUNDS = 10 };

#define CHECK(condition)                                                                                               \
	do {                                                                                                           \
		if (!(condition)) {                                                                                    \
			fprintf(stderr, "line %d: %s: %m\n", __LINE__, #condition);                                    \
			exit(1);                                                                                       \
		}                                                                                                      \
	} while (0)

static struct {
	pthread_barrier_t barrier;
	struct {
		union ibv_gid gid;
		uint64_t address;
		uint32_t rkey, qpn[MAX_RANKS];
	} rank[MAX_RANKS];
} *shared;

static void connect_qp(struct ibv_qp *qp, int own, int peer) {
	struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
	CHECK(!ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	struct ibv_qp_attr rtr = {.qp_state = IBV_QPS_RTR,
	                          .path_mtu = IBV_MTU_4096,
	                          .dest_qp_num = shared->rank[peer].qpn[own],
	                          .ah_attr = {.is_global = 1, .grh.dgid = shared->rank[peer].gid, .port_num = 1}};
	CHECK(!ibv_modify_qp(qp, &rtr,
	                     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	struct ibv_qp_attr rts = {.qp_state = IBV_QPS_RTS, .timeout = 14, .retry_cnt = 7};
	CHECK(!ibv_modify_qp(qp, &rts,
	                     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
	                         IBV_QP_MAX_QP_RD_ATOMIC));
}

static void await_completions(struct ibv_cq *cq, int count) {
	while (count > 0) {
		struct ibv_wc wc;
		CHECK(!ibv_req_notify_cq(cq, 0));
		if (ibv_poll_cq(cq, 1, &wc) > 0) {
			CHECK(wc.status == IBV_WC_SUCCESS);
			count--;
			continue;
		}
		void *context;
		CHECK(!ibv_get_cq_event(cq->channel, &cq, &context));
		ibv_ack_cq_events(cq, 1);
	}
}

static void run_rank(int own, int ranks) {
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	CHECK(context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, ranks * ROUNDS, NULL, ibv_create_comp_channel(context), 0);
	unsigned char(*blocks)[LENGTH] = calloc(ranks, LENGTH);
	struct ibv_mr *mr = ibv_reg_mr(pd, blocks, ranks * LENGTH, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	CHECK(cq && mr && !ibv_query_gid(context, 1, 0, &shared->rank[own].gid));
	memset(blocks[own], own + 1, LENGTH);
	shared->rank[own].address = (uintptr_t)blocks;
	shared->rank[own].rkey = mr->rkey;
	struct ibv_qp *qps[MAX_RANKS];
	for (int peer = 0; peer < ranks; peer++) {
		struct ibv_qp_init_attr attr = {
		    .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {ROUNDS, 1, 1, 1}, .sq_sig_all = 1};
		qps[peer] = ibv_create_qp(pd, &attr);
		CHECK(qps[peer]);
		shared->rank[own].qpn[peer] = qps[peer]->qp_num;
	}
	pthread_barrier_wait(&shared->barrier);
	for (int peer = 0; peer < ranks; peer++)
		connect_qp(qps[peer], own, peer);
	pthread_barrier_wait(&shared->barrier);

	for (int i = 0; i < ROUNDS * ranks; i++) {
		int peer = i % ranks;
		struct ibv_sge sge = {(uintptr_t)blocks[own], LENGTH, mr->lkey};
		struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
		wr.wr.rdma.remote_addr = shared->rank[peer].address + own * LENGTH;
		wr.wr.rdma.rkey = shared->rank[peer].rkey;
		CHECK(peer == own || !ibv_post_send(qps[peer], &wr, &bad));
	}
	await_completions(cq, ROUNDS * (ranks - 1));
	pthread_barrier_wait(&shared->barrier);
	for (int peer = 0; peer < ranks; peer++)
		CHECK(blocks[peer][0] == peer + 1 && !memcmp(blocks[peer], blocks[peer] + 1, LENGTH - 1));
	exit(0);
}

// This sees the kernel's share too: sockets, page tables and shared memory.
static long available_mib(void) {
	char line[256];
	long kib = 0;
	FILE *file = fopen("/proc/meminfo", "r");
	while (fgets(line, sizeof line, file) && sscanf(line, "MemAvailable: %ld", &kib) != 1)
		continue;
	fclose(file);
	return kib >> 10;
}

int main(int argc, char **argv) {
	int ranks = argc == 2 ? atoi(argv[1]) : 0;
	CHECK(ranks > 0 && ranks <= MAX_RANKS);
	shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t attr;
	pthread_barrierattr_init(&attr);
	pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&shared->barrier, &attr, ranks);
	long before = available_mib(), least = before;
	for (int own = 0; own < ranks; own++) {
		if (fork() == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			run_rank(own, ranks);
		}
	}
	for (int running = ranks, status; running > 0;) {
		if (waitpid(-1, &status, WNOHANG) > 0) {
			CHECK(status == 0);
			running--;
			continue;
		}
		long now = available_mib();
		least = now < least ? now : least;
		usleep(50000);
	}
	printf("%ld MiB\n", before - least);
	return 0;
}
