/* Reliable connections for cases: to the QP itself, or to another process. */
#pragma once
#include "cases.h"

#include <infiniband/verbs.h>
#include <sys/socket.h>

enum {
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	QUEUE_DEPTH = 16,
};

static inline struct ibv_context *open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	CHECK(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);
	CHECK(context);
	return context;
}

static inline struct ibv_pd *new_pd(void)
{
	struct ibv_pd *pd = ibv_alloc_pd(open_device());

	CHECK(pd);
	return pd;
}

static inline struct ibv_mr *register_memory(struct ibv_pd *pd, void *memory, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, length, ALL_ACCESS);

	CHECK(mr);
	return mr;
}

/* Makes an RC QP whose requests are all signalled. Both of its queues complete on the CQ, or on a new one. */
static inline struct ibv_qp *new_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	if (!cq)
		cq = ibv_create_cq(pd->context, 4 * QUEUE_DEPTH, NULL, NULL, 0);
	CHECK(cq);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = {QUEUE_DEPTH, QUEUE_DEPTH, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);
	CHECK(qp);
	return qp;
}

/* Takes a QP to RTS, with a peer at the device's first address. */
static inline void connect_qp(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = ALL_ACCESS, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer,
		.ah_attr = {.is_global = 1, .port_num = 1}, .timeout = 17, .retry_cnt = 7, .rnr_retry = 7, .min_rnr_timer = 12,
		.max_rd_atomic = 1, .max_dest_rd_atomic = 1,
	};

	CHECK(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
	attr.qp_state = IBV_QPS_INIT;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					IBV_QP_MAX_QP_RD_ATOMIC));
}

/* Makes a QP that is connected to itself. */
static inline struct ibv_qp *loopback_qp(struct ibv_pd *pd)
{
	struct ibv_qp *qp = new_qp(pd, NULL);

	connect_qp(qp, qp->qp_num);
	return qp;
}

/* Sends the other process a number, and returns the one that it sends. */
static inline uint64_t exchange(int socket, uint64_t ours)
{
	uint64_t theirs;

	CHECK(write(socket, &ours, sizeof ours) == sizeof ours);
	CHECK(recv(socket, &theirs, sizeof theirs, MSG_WAITALL) == sizeof theirs);
	return theirs;
}

/* Forks, as fork does, and gives each process a socket to the other. */
static inline pid_t fork_with_socket(int *socket)
{
	int ends[2];

	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	pid_t child = fork();
	CHECK(child >= 0);
	*socket = ends[child == 0];
	close(ends[child != 0]);
	return child;
}

/* Makes a QP that is connected to the one that the other process makes. */
static inline struct ibv_qp *qp_to_peer(struct ibv_pd *pd, int socket)
{
	struct ibv_qp *qp = new_qp(pd, NULL);

	connect_qp(qp, exchange(socket, qp->qp_num));
	exchange(socket, 0);
	return qp;
}

static inline struct ibv_wc next_completion(struct ibv_cq *cq)
{
	double deadline = seconds() + 30;
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		CHECK(seconds() < deadline);
	CHECK(count == 1);
	return wc;
}

static inline struct ibv_sge part_of(struct ibv_mr *mr, size_t offset, uint32_t length)
{
	return (struct ibv_sge){(uintptr_t)mr->addr + offset, length, mr->lkey};
}

static inline void post_receive(struct ibv_qp *qp, struct ibv_sge into)
{
	struct ibv_recv_wr *bad, wr = {.sg_list = &into, .num_sge = 1};

	CHECK(!ibv_post_recv(qp, &wr, &bad));
}

/* Posts a SEND, a WRITE or a READ. */
static inline void post_request(struct ibv_qp *qp, enum ibv_wr_opcode opcode, struct ibv_sge local, void *remote, uint32_t rkey)
{
	struct ibv_send_wr *bad, wr = {.sg_list = &local, .num_sge = 1, .opcode = opcode, .wr.rdma = {(uintptr_t)remote, rkey}};

	CHECK(!ibv_post_send(qp, &wr, &bad));
}

static inline enum ibv_wc_status write_status(struct ibv_qp *qp, struct ibv_sge from, void *to, uint32_t rkey)
{
	post_request(qp, IBV_WR_RDMA_WRITE, from, to, rkey);
	return next_completion(qp->send_cq).status;
}

/* Checks that a WRITE works in the domain, and leaves nothing behind. */
static inline void check_write(struct ibv_pd *pd)
{
	char memory[16] = "written";
	struct ibv_qp *qp = loopback_qp(pd);
	struct ibv_cq *cq = qp->send_cq;
	struct ibv_mr *mr = register_memory(pd, memory, sizeof memory);

	CHECK(write_status(qp, part_of(mr, 0, 8), memory + 8, mr->rkey) == IBV_WC_SUCCESS);
	CHECK(!strcmp(memory + 8, "written"));
	CHECK(!ibv_dereg_mr(mr));
	CHECK(!ibv_destroy_qp(qp));
	CHECK(!ibv_destroy_cq(cq));
}
