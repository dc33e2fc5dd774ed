/*
 * Two event loops that pass 64-byte messages back and forth, as a key-value server and its clients do.
 * `echo rdma N` and `echo tcp N` print millions of round trips a second over N connections.
 */
#include "../../preload/testdata/qp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

enum { MESSAGE = 64, MAX_CONNECTIONS = 256, RECEIVES = 4 };
static const double run_seconds = 0.5;

struct connection {
	/* A TCP socket, or the descriptor of the QP's own completion channel. */
	int fd;
	struct ibv_qp *qp;
	struct ibv_mr *memory;
};

static struct connection connections[MAX_CONNECTIONS];
static char tcp_message[MESSAGE];

static void speak(struct connection *c)
{
	if (c->qp)
		post_request(c->qp, IBV_WR_SEND, part_of(c->memory, MESSAGE, MESSAGE), NULL, 0);
	else
		CHECK(send(c->fd, tcp_message, MESSAGE, MSG_NOSIGNAL) == MESSAGE);
}

/* Returns how many messages have come. */
static int listen_to(struct connection *c)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;
	int messages = 0;

	if (!c->qp)
		return read(c->fd, tcp_message, MESSAGE) == MESSAGE;
	CHECK(!ibv_get_cq_event(c->qp->recv_cq->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	CHECK(!ibv_req_notify_cq(cq, 0));
	while (ibv_poll_cq(cq, 1, &wc) == 1) {
		CHECK(wc.status == IBV_WC_SUCCESS);
		if (wc.opcode == IBV_WC_RECV) {
			post_receive(c->qp, part_of(c->memory, 0, MESSAGE));
			messages++;
		}
	}
	return messages;
}

static void connect_over_rdma(struct connection *c, struct ibv_pd *pd, int peer)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(pd->context);

	CHECK(channel && !fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	c->fd = channel->fd;
	c->qp = new_qp(pd, ibv_create_cq(pd->context, 4 * QUEUE_DEPTH, NULL, channel, 0));
	c->memory = register_memory(pd, map_pages(1), 2 * MESSAGE);
	connect_qp(c->qp, exchange(peer, c->qp->qp_num));
	for (int i = 0; i < RECEIVES; i++)
		post_receive(c->qp, part_of(c->memory, 0, MESSAGE));
	CHECK(!ibv_req_notify_cq(c->qp->recv_cq, 0));
}

static void connect_over_tcp(struct connection *c, int listener, bool is_client)
{
	struct sockaddr_in address;

	CHECK(!getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
	c->fd = is_client ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);
	CHECK(!is_client || !connect(c->fd, (struct sockaddr *)&address, sizeof address));
	CHECK(!setsockopt(c->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
}

/* Returns the messages a second that this side has answered. */
static double serve(int count, bool speaks_first)
{
	struct epoll_event ready[MAX_CONNECTIONS];
	int set = epoll_create1(0);
	long answered = 0;

	for (struct connection *c = connections; c < connections + count; c++) {
		CHECK(!epoll_ctl(set, EPOLL_CTL_ADD, c->fd, &(struct epoll_event){EPOLLIN, {.ptr = c}}));
		if (speaks_first)
			speak(c);
	}
	double start = seconds();
	while (seconds() - start < run_seconds) {
		int events = epoll_wait(set, ready, MAX_CONNECTIONS, 100);
		for (int i = 0; i < events; i++) {
			int messages = listen_to(ready[i].data.ptr);
			for (int m = 0; m < messages; m++)
				speak(ready[i].data.ptr);
			answered += messages;
		}
	}
	return answered / (seconds() - start);
}

static void run(bool over_rdma)
{
	struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	int count = atoi(argument), listener = socket(AF_INET, SOCK_STREAM, 0), peer;

	CHECK(count > 0 && count <= MAX_CONNECTIONS);
	CHECK(!bind(listener, (struct sockaddr *)&loopback, sizeof loopback) && !listen(listener, MAX_CONNECTIONS));
	pid_t server = fork_with_socket(&peer);
	struct ibv_pd *pd = over_rdma ? new_pd() : NULL;
	for (int i = 0; i < count; i++) {
		if (over_rdma)
			connect_over_rdma(&connections[i], pd, peer);
		else
			connect_over_tcp(&connections[i], listener, server);
	}
	exchange(peer, 0);
	double rate = serve(count, server);
	exchange(peer, 0);
	if (!server)
		return;
	CHECK(status_of(server) == 0);
	printf("%.6f\n", rate / 1e6);
}

CASE(rdma) { run(true); }
CASE(tcp) { run(false); }
