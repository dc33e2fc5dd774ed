/* What a C program sees of a profile's behaviour. A case prints what it finds, for the table to judge. */
#include "qp.h"

#include <poll.h>
#include <sys/resource.h>

static const char *outcome(int error) { return error ? strerrorname_np(error) : "ok"; }
static const char *made(void *object) { return outcome(object ? 0 : errno); }

static int try_post(struct ibv_qp *qp, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(qp, &wr, &bad);
}

static struct ibv_qp *new_extended_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_RC, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	return ibv_create_qp_ex(pd->context, &attr);
}

CASE(sizes)
{
	struct ibv_pd *pd = new_pd();
	struct ibv_cq *cq = ibv_create_cq(pd->context, 100, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .cap = {100, 20, 1, 1}, .qp_type = IBV_QPT_RC};

	CHECK(ibv_create_qp(pd, &attr));
	printf("cq %d, send %u, receive %u.\n", cq->cqe, attr.cap.max_send_wr, attr.cap.max_recv_wr);
}

/* Fills both queues, lets every message complete, and polls one completion of each kind. */
CASE(slots)
{
	struct ibv_pd *pd = new_pd();
	struct ibv_cq_init_attr_ex cq_attr = {.cqe = 4 * QUEUE_DEPTH};
	struct ibv_comp_channel *channel = cq_attr.channel = ibv_create_comp_channel(pd->context);
	struct ibv_cq_ex *cq = ibv_create_cq_ex(pd->context, &cq_attr);
	struct ibv_qp *qp = new_qp(pd, ibv_cq_ex_to_cq(cq));
	struct ibv_send_wr send = {.opcode = IBV_WR_SEND};
	struct ibv_recv_wr *bad, receive = {0};

	connect_qp(qp, qp->qp_num);
	for (int i = 0; i < QUEUE_DEPTH; i++)
		CHECK(!ibv_post_recv(qp, &receive, &bad) && !try_post(qp, send));
	/* The Error state completes whatever has not completed yet. */
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
	int send_error = try_post(qp, send), receive_error = ibv_post_recv(qp, &receive, &bad);
	CHECK(!ibv_req_notify_cq(qp->send_cq, 0));
	int events = poll(&(struct pollfd){channel->fd, POLLIN}, 1, 0);
	printf("unpolled: send %s, receive %s, events %d.\n", outcome(send_error), outcome(receive_error), events);

	CHECK(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
	ibv_end_poll(cq);
	int taken = 0;
	while (taken < 2 && (!try_post(qp, send) || !ibv_post_recv(qp, &receive, &bad)))
		taken++;
	printf("one poll makes room for %d.\n", taken);
}

CASE(error_completion)
{
	struct ibv_qp *qp = loopback_qp(new_pd());
	struct ibv_wc wc = {.opcode = 77};

	post_request(qp, IBV_WR_RDMA_WRITE, (struct ibv_sge){4096, 8, 0}, NULL, 0);
	while (!ibv_poll_cq(qp->send_cq, 1, &wc))
		continue;
	CHECK(wc.status == (strcmp(argument, "flushed") ? IBV_WC_LOC_PROT_ERR : IBV_WC_WR_FLUSH_ERR) && wc.qp_num == qp->qp_num);
	printf("opcode %d.\n", wc.opcode);
}

CASE(post_errors)
{
	static char memory[4096];
	struct ibv_pd *pd = new_pd();
	struct ibv_mr *mr = register_memory(pd, memory, sizeof memory);
	struct ibv_qp *qp = loopback_qp(pd);
	struct ibv_sge list[8] = {part_of(mr, 0, 2048)}, word = part_of(mr, 0, 8);

	printf("early %s, ", outcome(try_post(new_qp(pd, NULL), (struct ibv_send_wr){.opcode = IBV_WR_SEND})));
	printf("sges %s, ", outcome(try_post(qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = list, .num_sge = 8})));
	printf("inline %s, ", outcome(try_post(qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = list, .num_sge = 1, .send_flags = IBV_SEND_INLINE})));
	struct ibv_send_wr atomic = {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .sg_list = &word, .num_sge = 1, .wr.atomic.remote_addr = 4};
	printf("misaligned %s.\n", outcome(try_post(qp, atomic)));

	struct ibv_qp *extended = new_extended_qp(pd, qp->send_cq);
	if (!extended)
		return;
	struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(extended);
	connect_qp(extended, extended->qp_num);
	ibv_wr_start(builder);
	ibv_wr_send(builder);
	ibv_wr_set_sge_list(builder, 8, list);
	printf("built %s.\n", outcome(ibv_wr_complete(builder)));
}

CASE(calls)
{
	struct ibv_pd *pd = new_pd();
	struct ibv_qp *qp = loopback_qp(pd);
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	printf("cq_ex %s, ", made(ibv_create_cq_ex(pd->context, &(struct ibv_cq_init_attr_ex){.cqe = 1})));
	printf("qp_ex %s, ", made(new_extended_qp(pd, qp->send_cq)));
	printf("query %s, ", outcome(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init)));
	printf("td %s, ", made(ibv_alloc_td(pd->context, &(struct ibv_td_init_attr){0})));
	printf("parent %s, ", made(ibv_alloc_parent_domain(pd->context, &(struct ibv_parent_domain_init_attr){.pd = pd})));
	printf("solicited %s.\n", outcome(ibv_req_notify_cq(qp->send_cq, 1)));
}

CASE(memlock)
{
	size_t page = getpagesize();
	char *memory = map_pages(4);

	/* A user namespace takes away root's right to lock any amount. */
	if (!geteuid() && unshare(CLONE_NEWUSER))
		skip("root is not bound by RLIMIT_MEMLOCK, and can't make a user namespace");
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){4 * page, 4 * page}));
	struct ibv_pd *pd = new_pd();
	struct ibv_mr *first = register_memory(pd, memory + 1, 2 * page);
	printf("two more pages %s, ", made(ibv_reg_mr(pd, memory, 2 * page, 0)));
	printf("on demand %s, ", made(ibv_reg_mr(pd, memory, 4 * page, IBV_ACCESS_ON_DEMAND)));
	CHECK(!ibv_dereg_mr(first));
	printf("after deregistering %s.\n", made(ibv_reg_mr(pd, memory, 4 * page, 0)));
}
