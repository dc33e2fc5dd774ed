/* Mistakes with ordering, queues, events and lifetimes. */
#include "rig.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

static void depend_on(enum ibv_wr_opcode first, enum ibv_wr_opcode second, size_t second_offset)
{
	struct rig r = RIG();

	post_receive(r.receiver, part_of(r.far, 4096, MESSAGE));
	post(&r, first, 0);
	CHECK(!try_post(&r, second, part_of(r.near, second_offset, 8), r.far, IBV_SEND_SIGNALED | (is_fixed() ? IBV_SEND_FENCE : 0)));
	succeeds(r.sender_cq);
	succeeds(r.sender_cq);
	close_rig(&r);
}

CASE(sends_read_result) { depend_on(IBV_WR_RDMA_READ, IBV_WR_SEND, 0); }
CASE(sends_atomic_result) { depend_on(IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND, 0); }
CASE(atomic_overtakes_read) { depend_on(IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, 4096); }

CASE(too_many_reads)
{
	struct rig r = RIG(.sender_reads = 4, .receiver_reads = is_fixed() ? 4 : 2);

	for (int i = 0; i < 4; i++)
		post(&r, IBV_WR_RDMA_READ, 0);
	for (int i = 0; i < 4; i++)
		next_completion(r.sender_cq);
	close_rig(&r);
}

/* The last word of a WRITE to relaxed memory says nothing of the bytes before it. */
CASE(relaxed_flag)
{
	enum { ROUNDS = 200 };
	struct rig r = RIG();
	volatile uint64_t *words = (uint64_t *)map_pages(1);
	struct ibv_mr *mr = ibv_reg_mr(r.pd, (void *)words, MESSAGE, ALL_ACCESS | (is_fixed() ? 0 : IBV_ACCESS_RELAXED_ORDERING));

	for (uint64_t round = 1; round <= ROUNDS; round++) {
		for (int i = 0; i < MESSAGE / 8; i++)
			((uint64_t *)r.near->addr)[i] = round;
		CHECK(!try_post(&r, IBV_WR_RDMA_WRITE, part_of(r.near, 0, MESSAGE), mr, IBV_SEND_SIGNALED));
		while (words[MESSAGE / 8 - 1] != round)
			ibv_poll_cq(r.receiver_cq, 1, &(struct ibv_wc){0});
		CHECK(words[0] == round);
		succeeds(r.sender_cq);
	}
	CHECK(!ibv_dereg_mr(mr));
	close_rig(&r);
}

CASE(send_queue_full)
{
	struct rig r = RIG();

	for (int i = 1; i <= 8 * QUEUE_DEPTH; i++) {
		bool signals = is_fixed() && i % QUEUE_DEPTH == 0;
		CHECK(!try_post(&r, IBV_WR_RDMA_WRITE, part_of(r.near, 0, 8), r.far, signals ? IBV_SEND_SIGNALED : 0));
		if (signals)
			succeeds(r.sender_cq);
		usleep(500);
	}
	close_rig(&r);
}

/* A program may find out from ENOMEM that it must poll. */
CASE(waits_out_full_queue)
{
	struct rig r = RIG();
	int outstanding = 0;

	for (int i = 0; i < 8 * QUEUE_DEPTH; i++) {
		for (; try_post(&r, IBV_WR_RDMA_WRITE, part_of(r.near, 0, 8), r.far, IBV_SEND_SIGNALED) == ENOMEM; outstanding--)
			succeeds(r.sender_cq);
		outstanding++;
	}
	while (outstanding--)
		succeeds(r.sender_cq);
	close_rig(&r);
}

CASE(too_much_inline)
{
	struct rig r = RIG();

	if (!try_post(&r, IBV_WR_RDMA_WRITE, part_of(r.near, 0, is_fixed() ? 64 : 4096), r.far, IBV_SEND_INLINE | IBV_SEND_SIGNALED))
		succeeds(r.sender_cq);
	close_rig(&r);
}

CASE(bad_rkey)
{
	struct rig r = RIG();
	struct ibv_mr remote = *r.far;

	remote.rkey += is_fixed() ? 0 : 1;
	CHECK(!try_post(&r, IBV_WR_RDMA_WRITE, part_of(r.near, 0, 8), &remote, IBV_SEND_SIGNALED));
	next_completion(r.sender_cq);
	close_rig(&r);
}

CASE(cq_overrun)
{
	struct rig r = RIG(.cq_depth = is_fixed() ? 2 * QUEUE_DEPTH : 4);

	for (int i = 0; i < QUEUE_DEPTH; i++)
		post(&r, IBV_WR_RDMA_WRITE, 0);
	linger();
	close_rig(&r);
}

CASE(small_cq)
{
	struct rig r = RIG(.cq_depth = is_fixed() ? 2 * QUEUE_DEPTH : QUEUE_DEPTH);

	close_rig(&r);
}

CASE(srq_left_dry)
{
	struct rig r = RIG(.with_srq = true);
	struct ibv_sge into = part_of(r.far, 0, MESSAGE);
	struct ibv_recv_wr *bad, wr = {.sg_list = &into, .num_sge = 1};

	expect_hang();
	CHECK(!ibv_post_srq_recv(r.srq, &wr, &bad));
	for (int i = 0; i < 2; i++) {
		post(&r, IBV_WR_SEND, 0);
		succeeds(r.receiver_cq);
		succeeds(r.sender_cq);
		if (is_fixed())
			CHECK(!ibv_post_srq_recv(r.srq, &wr, &bad));
	}
	close_rig(&r);
}

CASE(opcode_of_error)
{
	struct rig r = RIG();

	post_receive(r.receiver, part_of(r.far, 0, MESSAGE));
	set_state(r.receiver, IBV_QPS_ERR);
	struct ibv_wc wc = next_completion(r.receiver_cq);
	CHECK(is_fixed() ? wc.status == IBV_WC_WR_FLUSH_ERR && wc.qp_num == r.receiver->qp_num : wc.opcode & IBV_WC_RECV);
	close_rig(&r);
}

static void *write_soon(void *rig)
{
	usleep(1000);
	post(rig, IBV_WR_RDMA_WRITE, 0);
	return NULL;
}

/* The completion comes a millisecond after the poll, so only a widened gap lets it in before the arm. */
CASE(no_poll_after_arm)
{
	enum { ROUNDS = 30 };
	struct rig r = RIG();
	struct ibv_wc wc;
	pthread_t writer;

	expect_hang();
	for (int round = 0; round < ROUNDS; round++) {
		CHECK(!pthread_create(&writer, NULL, write_soon, &r));
		while (!ibv_poll_cq(r.sender_cq, 1, &wc)) {
			CHECK(!ibv_req_notify_cq(r.sender_cq, 0));
			if (is_fixed() && ibv_poll_cq(r.sender_cq, 1, &wc))
				break;
			ibv_ack_cq_events(take_event(r.channel), 1);
		}
		CHECK(!pthread_join(writer, NULL));
	}
	close_rig(&r);
}

/* UCX does this with a CQ that it has stopped using. */
CASE(computes_past_a_missed_event)
{
	struct rig r = RIG();

	post(&r, IBV_WR_RDMA_WRITE, 0);
	linger();
	CHECK(!ibv_req_notify_cq(r.sender_cq, 0));
	for (double end = seconds() + 4; seconds() < end;)
		continue;
	close_rig(&r);
}

CASE(never_armed)
{
	struct rig r = RIG();

	expect_hang();
	if (is_fixed())
		CHECK(!ibv_req_notify_cq(r.sender_cq, 0));
	post(&r, IBV_WR_RDMA_WRITE, 0);
	ibv_ack_cq_events(take_event(r.channel), 1);
	succeeds(r.sender_cq);
	close_rig(&r);
}

CASE(not_armed_again)
{
	struct rig r = RIG();

	CHECK(!ibv_req_notify_cq(r.sender_cq, 0));
	for (int i = 0; i < 2; i++) {
		post(&r, IBV_WR_RDMA_WRITE, 0);
		if (poll(&(struct pollfd){r.channel->fd, POLLIN}, 1, 4500) == 1)
			ibv_ack_cq_events(take_event(r.channel), 1);
		if (is_fixed())
			CHECK(!ibv_req_notify_cq(r.sender_cq, 0));
		succeeds(r.sender_cq);
	}
	close_rig(&r);
}

CASE(unacknowledged_cq_event)
{
	struct rig r = RIG();

	expect_hang();
	CHECK(!ibv_req_notify_cq(r.sender_cq, 0));
	post(&r, IBV_WR_RDMA_WRITE, 0);
	ibv_ack_cq_events(take_event(r.channel), is_fixed());
	succeeds(r.sender_cq);
	close_rig(&r);
}

CASE(unacknowledged_cm_event)
{
	struct sockaddr_in peer = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	expect_hang();
	CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 1000));
	CHECK(!rdma_get_cm_event(channel, &event));
	if (is_fixed())
		CHECK(!rdma_ack_cm_event(event));
	CHECK(!rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

CASE(polls_destroyed_cq)
{
	struct rig r = RIG();
	struct ibv_cq *cq = ibv_create_cq(r.pd->context, 1, NULL, NULL, 0);

	if (is_fixed())
		ibv_poll_cq(cq, 1, &(struct ibv_wc){0});
	CHECK(!ibv_destroy_cq(cq));
	/* Without a quarantine, this would take its place. */
	struct ibv_cq *next = ibv_create_cq(r.pd->context, 1, NULL, NULL, 0);
	if (!is_fixed())
		ibv_poll_cq(cq, 1, &(struct ibv_wc){0});
	CHECK(!ibv_destroy_cq(next));
	close_rig(&r);
}

CASE(uses_closed_device)
{
	struct ibv_context *context = open_device();
	struct ibv_port_attr port;

	if (is_fixed())
		ibv_query_port(context, 1, &port);
	CHECK(!ibv_close_device(context));
	if (!is_fixed())
		ibv_query_port(context, 1, &port);
}

CASE(uses_parents_qp)
{
	struct rig r = RIG();
	pid_t child = fork();

	if (!child) {
		struct rig own = is_fixed() ? RIG() : r;
		if (!try_post(&own, IBV_WR_RDMA_WRITE, part_of(own.near, 0, 8), own.far, 0))
			close_rig(&own);
		_exit(0);
	}
	CHECK(status_of(child) == 0);
	close_rig(&r);
}

CASE(child_destroys_parents_qp)
{
	struct rig r = RIG();
	pid_t child = fork();

	if (!child)
		_exit(!is_fixed() && !ibv_destroy_qp(r.sender));
	CHECK(status_of(child) == 0);
	close_rig(&r);
}

CASE(leaks)
{
	struct rig r = RIG();

	if (is_fixed())
		close_rig(&r);
}

CASE(uses_atomics)
{
	struct rig r = RIG(.with_srq = true);

	post(&r, IBV_WR_ATOMIC_FETCH_AND_ADD, 0);
	succeeds(r.sender_cq);
	close_rig(&r);
}

/* Asks for as many READs at once as the argument says, or else as the device allows. */
CASE(asks_for_reads)
{
	struct ibv_pd *pd = new_pd();
	struct ibv_context *context = pd->context;
	struct ibv_device_attr device;

	CHECK(!ibv_query_device(context, &device) && !ibv_dealloc_pd(pd) && !ibv_close_device(context));
	struct rig r = RIG(.sender_reads = atoi(argument) ?: device.max_qp_init_rd_atom);
	close_rig(&r);
}

/* UCX replaces sbrk with one that is safe only under malloc's lock, so no free may lead here. */
void *sbrk(intptr_t increment) { abort(); }

CASE(frees_beside_a_region)
{
	struct rig r = RIG();
	void *volatile block = malloc(1);

	free(block);
	close_rig(&r);
}

CASE(crashes_afterwards)
{
	case_too_much_inline();
	raise(SIGKILL);
}

CASE(exits_with_three)
{
	ibv_close_device(open_device());
	exit(3);
}
