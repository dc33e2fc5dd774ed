/* XRC domains that processes share. */
#include "qp.h"

static struct ibv_xrcd *open_domain(struct ibv_context *context, int fd, int flags)
{
	struct ibv_xrcd_init_attr attr = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags};

	return ibv_open_xrcd(context, &attr);
}

static struct ibv_qp *open_target(struct ibv_xrcd *domain, uint32_t number)
{
	struct ibv_qp_open_attr attr = {
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE | IBV_QP_OPEN_ATTR_CONTEXT, number, domain, domain, IBV_QPT_XRC_RECV,
	};

	return ibv_open_qp(domain->context, &attr);
}

static int domain_file(void) { return open("domain", O_RDONLY | O_CREAT, 0600); }

CASE(a_domain_exists_while_a_process_has_it)
{
	int socket;
	pid_t child = fork_with_socket(&socket);
	struct ibv_context *context = open_device();
	int fd = domain_file();

	if (!child) {
		CHECK(!open_domain(context, fd, 0) && errno == EAGAIN);
		CHECK(!open_domain(context, 999, O_CREAT) && errno == EBADF);
		CHECK(open_domain(context, fd, O_CREAT | O_EXCL));
		CHECK(!open_domain(context, fd, O_CREAT | O_EXCL) && errno == EINVAL);
		exchange(socket, 0);
		exchange(socket, 0);
		return;
	}
	exchange(socket, 0);
	CHECK(!open_domain(context, fd, O_CREAT | O_EXCL) && errno == EINVAL);
	struct ibv_xrcd *domain = open_domain(context, fd, 0);
	CHECK(domain && !ibv_close_xrcd(domain));
	exchange(socket, 0);
	CHECK(status_of(child) == 0);
	CHECK(!open_domain(context, fd, 0) && errno == EAGAIN);
}

/* The child makes the receive QP and the send QP. The parent opens and connects the first, and has the SRQ. */
CASE(a_message_reaches_another_process)
{
	static char memory[100000];
	int socket;
	pid_t child = fork_with_socket(&socket);
	struct ibv_pd *pd = new_pd();
	struct ibv_mr *mr = register_memory(pd, memory, sizeof memory);
	struct ibv_cq *cq = ibv_create_cq(pd->context, 4, NULL, NULL, 0);
	struct ibv_xrcd *domain = open_domain(pd->context, domain_file(), O_CREAT);
	struct ibv_sge all = part_of(mr, 0, sizeof memory);

	CHECK(domain);
	if (!child) {
		struct ibv_qp_init_attr_ex receiving = {.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain};
		struct ibv_qp_init_attr_ex sending = {
			.qp_type = IBV_QPT_XRC_SEND, .send_cq = cq, .cap = {1, 0, 1}, .sq_sig_all = 1, .pd = pd,
			.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .send_ops_flags = IBV_QP_EX_WITH_SEND,
		};
		struct ibv_qp *target = ibv_create_qp_ex(pd->context, &receiving), *sender = ibv_create_qp_ex(pd->context, &sending);
		CHECK(target && sender);
		connect_qp(sender, target->qp_num);
		exchange(socket, target->qp_num);
		exchange(socket, sender->qp_num);
		uint32_t srq = exchange(socket, 0);
		CHECK(ibv_close_xrcd(domain) == EBUSY);
		CHECK(!ibv_destroy_qp(target) && !ibv_close_xrcd(domain));

		struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(sender);
		memset(memory, 'x', sizeof memory);
		ibv_wr_start(builder);
		ibv_wr_send(builder);
		ibv_wr_set_xrc_srqn(builder, srq);
		ibv_wr_set_sge_list(builder, 1, &all);
		CHECK(!ibv_wr_complete(builder) && next_completion(cq).status == IBV_WC_SUCCESS);
		exchange(socket, 0);
		return;
	}
	struct ibv_srq_init_attr_ex attr = {
		.attr = {1, 1}, .srq_type = IBV_SRQT_XRC, .pd = pd, .xrcd = domain, .cq = cq,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
	};
	struct ibv_srq *srq = ibv_create_srq_ex(pd->context, &attr);
	struct ibv_recv_wr *bad, receive = {.wr_id = 7, .sg_list = &all, .num_sge = 1};
	uint32_t number;
	CHECK(srq && !ibv_get_srq_num(srq, &number) && !ibv_post_srq_recv(srq, &receive, &bad));

	struct ibv_qp *target = open_target(domain, exchange(socket, 0));
	CHECK(target && target->qp_context == domain);
	CHECK(!open_target(domain, target->qp_num ^ 0x8000) && errno == EINVAL);
	CHECK(ibv_post_recv(target, &receive, &bad) == EINVAL);
	connect_qp(target, exchange(socket, 0));
	exchange(socket, number);
	struct ibv_wc wc = next_completion(cq);
	CHECK(!wc.status && wc.wr_id == 7 && wc.qp_num == target->qp_num && wc.byte_len == sizeof memory);
	CHECK(memory[0] == 'x' && memory[sizeof memory - 1] == 'x');

	struct ibv_qp_attr now;
	struct ibv_qp_init_attr made;
	CHECK(!ibv_query_qp(target, &now, IBV_QP_STATE, &made) && now.qp_state == IBV_QPS_RTS && made.qp_type == IBV_QPT_XRC_RECV);
	exchange(socket, 0);
	CHECK(status_of(child) == 0);
	struct ibv_async_event event;
	CHECK(!ibv_get_async_event(pd->context, &event) && event.event_type == IBV_EVENT_QP_FATAL && event.element.qp == target);
	ibv_ack_async_event(&event);
	CHECK(!ibv_destroy_qp(target) && !ibv_destroy_srq(srq) && !ibv_close_xrcd(domain) && !ibv_destroy_cq(cq));
}
