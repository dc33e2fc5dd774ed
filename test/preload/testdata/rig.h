/* Two connected QPs in one process, for cases that make a mistake unless their argument is "fixed". */
#pragma once
#include "qp.h"

#include <poll.h>

enum { RIG_MEMORY = 1 << 16, MESSAGE = 256 };

static inline bool is_fixed(void) { return !strcmp(argument, "fixed"); }

/* What a case may choose. Every zero has a default. */
struct rig_options {
	int cq_depth, sender_reads, receiver_reads;
	bool with_srq, without_rnr_retry;
};

/* Each QP has a CQ of its own. The sender's has a channel, and so has the receiver's. */
struct rig {
	struct rig_options options;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_srq *srq;
	struct ibv_qp *sender, *receiver;
	struct ibv_cq *sender_cq, *receiver_cq;
	/* near is meant for the sender's buffers, and far for the receiver's. */
	struct ibv_mr *near, *far;
};

static inline void connect_with(struct ibv_qp *qp, struct ibv_qp *peer, int reads, int rnr_retry)
{
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = ALL_ACCESS, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp_num,
		.ah_attr = {.is_global = 1, .port_num = 1}, .timeout = 17, .retry_cnt = 7, .rnr_retry = rnr_retry, .min_rnr_timer = 12,
		.max_rd_atomic = reads ?: 4, .max_dest_rd_atomic = reads ?: 4,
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

static inline void connect_rig(struct rig *r)
{
	connect_with(r->sender, r->receiver, r->options.sender_reads, r->options.without_rnr_retry ? 0 : 7);
	connect_with(r->receiver, r->sender, r->options.receiver_reads, 7);
}

static inline struct ibv_qp *rig_qp(struct rig *r, struct ibv_cq *cq, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .srq = srq, .cap = {QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 64}, .qp_type = IBV_QPT_RC};
	struct ibv_qp *qp = ibv_create_qp(r->pd, &attr);

	CHECK(qp);
	return qp;
}

static inline struct rig open_rig(struct rig_options options)
{
	struct rig r = {options, new_pd()};
	int depth = options.cq_depth ?: 8 * QUEUE_DEPTH;

	CHECK(r.channel = ibv_create_comp_channel(r.pd->context));
	CHECK(r.sender_cq = ibv_create_cq(r.pd->context, depth, NULL, r.channel, 0));
	CHECK(r.receiver_cq = ibv_create_cq(r.pd->context, depth, NULL, r.channel, 0));
	if (options.with_srq)
		CHECK(r.srq = ibv_create_srq(r.pd, &(struct ibv_srq_init_attr){.attr = {QUEUE_DEPTH, 1}}));
	r.sender = rig_qp(&r, r.sender_cq, NULL);
	r.receiver = rig_qp(&r, r.receiver_cq, r.srq);
	r.near = register_memory(r.pd, map_pages(RIG_MEMORY / getpagesize()), RIG_MEMORY);
	r.far = register_memory(r.pd, map_pages(RIG_MEMORY / getpagesize()), RIG_MEMORY);
	connect_rig(&r);
	return r;
}

#define RIG(...) open_rig((struct rig_options){__VA_ARGS__})

/* Skips what a case has destroyed itself, and set to null. */
static inline void close_rig(struct rig *r)
{
	struct ibv_context *context = r->pd->context;

	CHECK(!r->sender || !ibv_destroy_qp(r->sender));
	CHECK(!r->receiver || !ibv_destroy_qp(r->receiver));
	CHECK(!r->srq || !ibv_destroy_srq(r->srq));
	CHECK(!r->sender_cq || !ibv_destroy_cq(r->sender_cq));
	CHECK(!ibv_destroy_cq(r->receiver_cq));
	CHECK(!ibv_destroy_comp_channel(r->channel));
	CHECK(!r->near || !ibv_dereg_mr(r->near));
	CHECK(!ibv_dereg_mr(r->far));
	CHECK(!ibv_dealloc_pd(r->pd));
	CHECK(!ibv_close_device(context));
}

/* Posts a request of the sender's for the start of a region, and returns the errno. */
static inline int try_post(struct rig *r, enum ibv_wr_opcode opcode, struct ibv_sge local, struct ibv_mr *remote, int flags)
{
	struct ibv_send_wr *bad, wr = {.sg_list = &local, .num_sge = 1, .opcode = opcode, .send_flags = flags};

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = (uintptr_t)remote->addr;
		wr.wr.atomic.rkey = remote->rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = (uintptr_t)remote->addr;
		wr.wr.rdma.rkey = remote->rkey;
	}
	return ibv_post_send(r->sender, &wr, &bad);
}

/* Posts a signalled request between the starts of near and far. */
static inline void post(struct rig *r, enum ibv_wr_opcode opcode, int flags)
{
	uint32_t length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : MESSAGE;

	CHECK(!try_post(r, opcode, part_of(r->near, 0, length), r->far, IBV_SEND_SIGNALED | flags));
}

static inline void succeeds(struct ibv_cq *cq) { CHECK(next_completion(cq).status == IBV_WC_SUCCESS); }

static inline void set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
}

static inline struct ibv_cq *take_event(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq;
	void *context;

	CHECK(!ibv_get_cq_event(channel, &cq, &context));
	return cq;
}

/* Ends a case that is meant to hang, once the checker has had time to say why. */
static inline void expect_hang(void)
{
	if (!is_fixed())
		alarm(5);
}

/* Gives the device time to do all that it can. */
static inline void linger(void) { usleep(100000); }
