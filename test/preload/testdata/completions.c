/* Completions are the same through either way of polling, and softverbs stat counts them truly. */
#include "qp.h"

static struct ibv_qp *qp_with_flushed_receives(struct ibv_pd *pd, struct ibv_cq *cq, int count)
{
	struct ibv_qp *qp = new_qp(pd, cq);

	connect_qp(qp, qp->qp_num);
	for (int i = 0; i < count; i++)
		post_receive(qp, (struct ibv_sge){0});
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
	return qp;
}

CASE(none_outlives_its_qp)
{
	struct ibv_pd *pd = new_pd();
	struct ibv_cq_ex *cq = ibv_create_cq_ex(pd->context, &(struct ibv_cq_init_attr_ex){.cqe = 64});
	struct ibv_poll_cq_attr attr = {0};
	struct ibv_wc wc;

	CHECK(cq);
	struct ibv_qp *qp = qp_with_flushed_receives(pd, ibv_cq_ex_to_cq(cq), 4);
	CHECK(!ibv_start_poll(cq, &attr) && cq->status == IBV_WC_WR_FLUSH_ERR);
	ibv_end_poll(cq);
	CHECK(!ibv_destroy_qp(qp));
	CHECK(ibv_start_poll(cq, &attr) == ENOENT);
	CHECK(ibv_poll_cq(ibv_cq_ex_to_cq(cq), 1, &wc) == 0);
}

/* Other tests' processes may be listed too, so this prints only its own part. */
CASE(stat_is_true)
{
	struct ibv_pd *pd = new_pd();
	struct ibv_qp *qp = loopback_qp(pd);
	char command[200];

	qp_with_flushed_receives(pd, NULL, 3);
	for (int i = 0; i < 7; i++)
		post_receive(qp, (struct ibv_sge){0});
	snprintf(command, sizeof command, "softverbs stat | sed -n '/^process %d /,/^$/p' | tr -s ' '", getpid());
	CHECK(system(command) == 0);
}
