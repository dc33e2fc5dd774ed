/*
 * Sends three numbers to itself, with a mistake that a quick test doesn't show: it stores the next
 * number before the last send has completed. `softverbs check` finds it.
 *
 *   cc -g -o reuse reuse.c -libverbs
 */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 3 };

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .ah_attr = {.is_global = 1, .port_num = 1},
		.timeout = 14, .retry_cnt = 7, .rnr_retry = 7,
	};

	MUST(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
	attr.qp_state = IBV_QPS_INIT;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				       IBV_QP_MAX_QP_RD_ATOMIC));
}

static struct {
	int outgoing, incoming[COUNT];
} memory;

static void exchange(struct ibv_qp *qp, uint32_t lkey)
{
	for (int i = 0; i < COUNT; i++) {
		struct ibv_sge into = {(uintptr_t)&memory.incoming[i], sizeof(int), lkey};
		struct ibv_sge from = {(uintptr_t)&memory.outgoing, sizeof(int), lkey};
		struct ibv_recv_wr *bad_receive, receive = {.sg_list = &into, .num_sge = 1};
		struct ibv_send_wr *bad_send, send = {.wr_id = i, .sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND};

		memory.outgoing = i + 1;
		MUST(!ibv_post_recv(qp, &receive, &bad_receive));
		MUST(!ibv_post_send(qp, &send, &bad_send));
	}
	for (int completed = 0; completed < 2 * COUNT;) {
		struct ibv_wc wc;
		int count = ibv_poll_cq(qp->send_cq, 1, &wc);

		MUST(count == 0 || (count == 1 && wc.status == IBV_WC_SUCCESS));
		completed += count;
	}
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	MUST(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	MUST(context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 64, NULL, NULL, 0);
	MUST(pd && cq);
	struct ibv_mr *mr = ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = {COUNT, COUNT, 1, 1, sizeof(int)}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
	});
	MUST(mr && qp);

	connect_to_itself(qp);
	exchange(qp, mr->lkey);
	printf("received %d %d %d\n", memory.incoming[0], memory.incoming[1], memory.incoming[2]);

	MUST(!ibv_destroy_qp(qp) && !ibv_dereg_mr(mr) && !ibv_destroy_cq(cq) && !ibv_dealloc_pd(pd) && !ibv_close_device(context));
	ibv_free_device_list(devices);
	return 0;
}
