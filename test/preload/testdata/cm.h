/* Connections through librdmacm, for cases. */
#pragma once
#include "qp.h"

#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

enum { PORT = 7471 };

/* The result lasts as long as the program. */
static inline struct sockaddr *address_of(const char *host, int port)
{
	struct addrinfo *found, hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
	char service[8];

	sprintf(service, "%d", port);
	CHECK(!getaddrinfo(host, service, &hints, &found));
	return found->ai_addr;
}

static inline bool is_host(struct sockaddr *address, const char *host)
{
	char text[NI_MAXHOST];

	CHECK(!getnameinfo(address, sizeof(struct sockaddr_in6), text, sizeof text, NULL, 0, NI_NUMERICHOST));
	return !strcmp(text, host);
}

/* Makes an ID with a channel of its own. */
static inline struct rdma_cm_id *new_id(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

static inline bool is_readable(int fd, int milliseconds) { return poll(&(struct pollfd){fd, POLLIN}, 1, milliseconds) == 1; }

/* Returns a copy of the next event on an ID's channel, which has been acknowledged. */
static inline struct rdma_cm_event next_cm_event(struct rdma_cm_id *id)
{
	struct rdma_cm_event *event;

	CHECK(is_readable(id->channel->fd, 30000) && !rdma_get_cm_event(id->channel, &event));
	struct rdma_cm_event copy = *event;
	CHECK(!rdma_ack_cm_event(event));
	return copy;
}

static inline struct rdma_cm_event expect_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event event = next_cm_event(id);

	if (event.event != type)
		fprintf(stderr, "got %s with status %d, not %s\n", rdma_event_str(event.event), event.status, rdma_event_str(type));
	CHECK(event.event == type);
	return event;
}

static inline void set_flag(struct rdma_cm_id *id, int option, int value) { CHECK(!rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof value)); }

static inline struct rdma_cm_id *listen_with(struct rdma_cm_id *id, const char *host)
{
	CHECK(!rdma_bind_addr(id, address_of(host, PORT)) && !rdma_listen(id, 8));
	return id;
}

static inline void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {.cap = {QUEUE_DEPTH, QUEUE_DEPTH, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};

	CHECK(!rdma_create_qp(id, NULL, &attr));
}

/* Sends a request, whose outcome is the ID's next event. */
static inline struct rdma_cm_id *dial_with(struct rdma_cm_id *id, const char *host)
{
	CHECK(!rdma_resolve_addr(id, NULL, address_of(host, PORT), 2000));
	expect_cm_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!rdma_resolve_route(id, 2000));
	expect_cm_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	give_qp(id);
	CHECK(!rdma_connect(id, &(struct rdma_conn_param){.retry_count = 2, .rnr_retry_count = 7}));
	return id;
}

static inline struct rdma_cm_id *dial(const char *host) { return dial_with(new_id(), host); }

/* Accepts a listener's next request. The new ID gets a channel of its own. */
static inline struct rdma_cm_id *accept_next(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id = expect_cm_event(listener, RDMA_CM_EVENT_CONNECT_REQUEST).id;

	CHECK(!rdma_migrate_id(id, rdma_create_event_channel()));
	give_qp(id);
	CHECK(!rdma_accept(id, NULL));
	return id;
}

static inline void send_word(struct rdma_cm_id *id, uint64_t word)
{
	struct ibv_mr *mr = register_memory(id->pd, &word, sizeof word);

	post_request(id->qp, IBV_WR_SEND, part_of(mr, 0, sizeof word), NULL, 0);
	CHECK(next_completion(id->send_cq).status == IBV_WC_SUCCESS);
	CHECK(!ibv_dereg_mr(mr));
}

/* Posts a receive, and returns where its word will be. */
static inline uint64_t *expect_word(struct rdma_cm_id *id)
{
	uint64_t *word = calloc(1, sizeof *word);

	post_receive(id->qp, part_of(register_memory(id->pd, word, sizeof *word), 0, sizeof *word));
	return word;
}

static inline uint64_t receive_word(struct rdma_cm_id *id)
{
	uint64_t *word = expect_word(id);

	CHECK(next_completion(id->recv_cq).status == IBV_WC_SUCCESS);
	return *word;
}

/* Connects to one of this process's listeners, sends a message, and returns the listener's end. */
static inline struct rdma_cm_id *reach(struct rdma_cm_id *listener, const char *host)
{
	struct rdma_cm_id *client = dial(host), *server = accept_next(listener);

	expect_cm_event(client, RDMA_CM_EVENT_ESTABLISHED);
	expect_cm_event(server, RDMA_CM_EVENT_ESTABLISHED);
	uint64_t *word = expect_word(server);
	send_word(client, 7);
	CHECK(next_completion(server->recv_cq).status == IBV_WC_SUCCESS && *word == 7);
	CHECK(is_host(rdma_get_local_addr(server), host) && is_host(rdma_get_peer_addr(client), host));
	return server;
}

static inline void expect_no_listener(const char *host)
{
	enum { NO_LISTENER = 8 };

	CHECK(expect_cm_event(dial(host), RDMA_CM_EVENT_REJECTED).status == NO_LISTENER);
}
