/* A QP that is connected to itself. V(name) finds each call, so that a program may look it up. */
#include "check.h"

#include <infiniband/verbs.h>

#ifndef V
#define V(name) (name)
#endif

enum { ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

static inline struct ibv_context *open_first(void)
{
	struct ibv_device **devices = V(ibv_get_device_list)(NULL);

	CHECK(devices && devices[0]);
	struct ibv_context *context = V(ibv_open_device)(devices[0]);
	V(ibv_free_device_list)(devices);
	return context;
}

static inline struct ibv_qp *loopback_in(struct ibv_pd *pd)
{
	CHECK(pd);
	struct ibv_context *context = pd->context;
	struct ibv_cq *cq = V(ibv_create_cq)(context, 16, NULL, NULL, 0);
	struct ibv_qp *qp = V(ibv_create_qp)(pd,
		&(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1});
	CHECK(qp);
	struct ibv_qp_attr attr = {.port_num = 1, .qp_access_flags = ALL_ACCESS, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num,
		.ah_attr = {.is_global = 1, .port_num = 1}, .timeout = 17, .retry_cnt = 7, .max_rd_atomic = 1, .max_dest_rd_atomic = 1};
	const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	CHECK(!V(ibv_query_gid)(context, 1, 0, &attr.ah_attr.grh.dgid));
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		CHECK(!V(ibv_modify_qp)(qp, &attr, IBV_QP_STATE | masks[attr.qp_state - IBV_QPS_INIT]));
	return qp;
}

static inline struct ibv_qp *loopback(struct ibv_context *context)
{
	CHECK(context);
	return loopback_in(V(ibv_alloc_pd)(context));
}

static inline int next_status(struct ibv_qp *qp)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(qp->send_cq, 1, &wc)))
		;
	CHECK(count == 1);
	return wc.status;
}

static inline int write_status(struct ibv_qp *qp, struct ibv_sge from, void *to, uint32_t rkey)
{
	struct ibv_send_wr *bad, wr = {.sg_list = &from, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {(uintptr_t)to, rkey}};

	CHECK(!ibv_post_send(qp, &wr, &bad));
	return next_status(qp);
}

static inline void check_write(struct ibv_context *context)
{
	char memory[16] = "written";
	struct ibv_qp *qp = loopback(context);
	struct ibv_mr *mr = V(ibv_reg_mr)(qp->pd, memory, sizeof memory, ALL_ACCESS);

	CHECK(mr && !write_status(qp, (struct ibv_sge){(uintptr_t)memory, 8, mr->lkey}, memory + 8, mr->rkey));
	CHECK(!strcmp(memory + 8, "written") && !V(ibv_dereg_mr)(mr));
}
