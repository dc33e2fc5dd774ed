/* Calls that --faults makes fail, and programs that a sweep should catch. */
#include "cm.h"

static char memory[64];

CASE(third_registration)
{
	struct ibv_pd *pd = new_pd();

	for (int n = 1; n <= 4; n++) {
		struct ibv_mr *mr = ibv_reg_mr(pd, memory, sizeof memory, 0);
		CHECK(n == 3 ? !mr && errno == EFAULT : mr != NULL);
	}
}

/* Each call fails once, in the way that its manual page gives, and leaves things as they were. */
CASE(each_convention)
{
	CHECK(!ibv_get_device_list(NULL) && errno == ENOMEM);
	CHECK(!ibv_open_device(ibv_get_device_list(NULL)[0]) && errno == ENOMEM);
	struct ibv_pd *pd = new_pd();
	CHECK(!ibv_create_cq(pd->context, 1, NULL, NULL, 0) && errno == ENOMEM);
	struct ibv_qp *qp = loopback_qp(pd);
	struct ibv_mr *mr = register_memory(pd, memory, sizeof memory);
	struct ibv_recv_wr *bad_receive = NULL, receive = {0};
	CHECK(ibv_post_recv(qp, &receive, &bad_receive) == ENOMEM && bad_receive == &receive);
	struct ibv_send_wr *bad_send = NULL, send = {.opcode = IBV_WR_SEND};
	CHECK(ibv_post_send(qp, &send, &bad_send) == ENOMEM && bad_send == &send);
	CHECK(ibv_poll_cq(qp->send_cq, 1, &(struct ibv_wc){0}) < 0);
	CHECK(write_status(qp, part_of(mr, 0, 8), memory + 8, mr->rkey) == IBV_WC_SUCCESS);
	CHECK(write_status(qp, part_of(mr, 0, 8), memory + 8, mr->rkey) == IBV_WC_GENERAL_ERR);
	CHECK(ibv_dereg_mr(mr) == EIO && !ibv_dereg_mr(mr));
	struct rdma_cm_id *id = new_id();
	struct rdma_cm_event *event;
	CHECK(rdma_get_cm_event(id->channel, &event) == -1 && errno == EINTR);
	CHECK(rdma_bind_addr(id, address_of("127.0.0.1", PORT)) == -1 && errno == EADDRINUSE);
}

CASE(each_event)
{
	enum { CONSUMER_REJECT = 28 };
	struct rdma_cm_id *listener = listen_with(new_id(), "127.0.0.1"), *id = new_id();

	CHECK(!rdma_resolve_addr(id, NULL, address_of("127.0.0.1", PORT), 2000));
	CHECK(expect_cm_event(id, RDMA_CM_EVENT_ADDR_ERROR).status == -ETIMEDOUT);
	CHECK(!rdma_resolve_addr(id, NULL, address_of("127.0.0.1", PORT), 2000));
	expect_cm_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(id, 2000));
	CHECK(expect_cm_event(id, RDMA_CM_EVENT_ROUTE_ERROR).status == -ETIMEDOUT);

	CHECK(expect_cm_event(dial("127.0.0.1"), RDMA_CM_EVENT_REJECTED).status == CONSUMER_REJECT);
	CHECK(expect_cm_event(dial("127.0.0.1"), RDMA_CM_EVENT_UNREACHABLE).status == -ETIMEDOUT);
	id = dial("127.0.0.1");
	CHECK(expect_cm_event(accept_next(listener), RDMA_CM_EVENT_UNREACHABLE).status == -ETIMEDOUT);
	expect_cm_event(id, RDMA_CM_EVENT_REJECTED);
	reach(listener, "127.0.0.1");
}

/* Waits for the completion of a request that may never have been posted. */
CASE(unchecked_post)
{
	struct ibv_qp *qp = loopback_qp(new_pd());
	struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_RDMA_WRITE};

	ibv_post_send(qp, &wr, &bad);
	next_completion(qp->send_cq);
}

/* The error path destroys the CQ, and so does the common clean-up. */
CASE(double_destroy)
{
	struct ibv_context *context = open_device();
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);

	CHECK(cq);
	if (!ibv_alloc_pd(context))
		ibv_destroy_cq(cq);
	ibv_destroy_cq(cq);
}

CASE(careful) { check_write(new_pd()); }
