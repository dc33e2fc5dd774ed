/* Binding, by the rules of Linux's cma.c. The host has 10.1.0.1 and 10.2.0.1, on two interfaces. */
#include "cm.h"

enum { PLAIN, AF_ONLY, REUSE, BOTH_FAMILIES };

static struct rdma_cm_id *id_with(int option)
{
	struct rdma_cm_id *id = new_id();

	if (option == AF_ONLY || option == BOTH_FAMILIES)
		set_flag(id, RDMA_OPTION_ID_AFONLY, option == AF_ONLY);
	if (option == REUSE)
		set_flag(id, RDMA_OPTION_ID_REUSEADDR, 1);
	return id;
}

static int bind_error(struct rdma_cm_id *id, const char *host, int port) { return rdma_bind_addr(id, address_of(host, port)) ? errno : 0; }

static const struct {
	const char *first;
	int first_option;
	const char *second;
	int second_option, error;
} pairs[] = {
	{"10.1.0.1", PLAIN, "10.1.0.1", PLAIN, EADDRINUSE},
	{"10.1.0.1", PLAIN, "10.2.0.1", PLAIN, 0},
	{"10.1.0.1", PLAIN, "fd01::1", PLAIN, 0},
	{"0.0.0.0", PLAIN, "0.0.0.0", PLAIN, EADDRNOTAVAIL},
	{"0.0.0.0", PLAIN, "10.2.0.1", PLAIN, EADDRNOTAVAIL},
	{"10.2.0.1", PLAIN, "0.0.0.0", PLAIN, EADDRNOTAVAIL},
	{"0.0.0.0", PLAIN, "::", PLAIN, EADDRNOTAVAIL},
	{"0.0.0.0", PLAIN, "::", AF_ONLY, 0},
	{"::", AF_ONLY, "10.1.0.1", PLAIN, 0},
	{"0.0.0.0", BOTH_FAMILIES, "::", AF_ONLY, EADDRNOTAVAIL},
	{"10.1.0.1", REUSE, "10.1.0.1", REUSE, 0},
	{"0.0.0.0", REUSE, "10.1.0.1", REUSE, 0},
	{"10.1.0.1", REUSE, "10.1.0.1", PLAIN, EADDRINUSE},
	{"10.1.0.1", PLAIN, "10.1.0.1", REUSE, EADDRINUSE},
};

enum { PAIRS = sizeof pairs / sizeof *pairs };

static void bind_firsts(void)
{
	for (int i = 0; i < PAIRS; i++)
		CHECK(!bind_error(id_with(pairs[i].first_option), pairs[i].first, PORT + i));
}

static void bind_seconds(void)
{
	for (int i = 0; i < PAIRS; i++) {
		struct rdma_cm_id *id = id_with(pairs[i].second_option);
		int error = bind_error(id, pairs[i].second, PORT + i);
		if (error != pairs[i].error)
			fprintf(stderr, "%s after %s gave: %s\n", pairs[i].second, pairs[i].first, strerror(error));
		CHECK(error == pairs[i].error);
		/* A listener must have its address to itself. */
		if (!error)
			CHECK(!rdma_listen(id, 1) == (pairs[i].second_option != REUSE));
	}
}

CASE(conflicts_in_one_process)
{
	bind_firsts();
	bind_seconds();
}

CASE(conflicts_between_processes)
{
	int socket;
	pid_t child = fork_with_socket(&socket);

	if (child)
		bind_firsts();
	exchange(socket, 0);
	if (child)
		CHECK(status_of(child) == 0);
	else
		bind_seconds();
}

CASE(a_listener_stops_sharing)
{
	listen_with(id_with(REUSE), "10.1.0.1");
	CHECK(bind_error(id_with(REUSE), "10.1.0.1", PORT) == EADDRINUSE);
	CHECK(bind_error(new_id(), "10.3.0.1", PORT) == EADDRNOTAVAIL);
}

CASE(each_family_has_its_listener)
{
	struct rdma_cm_id *v6 = listen_with(id_with(AF_ONLY), "::");

	expect_no_listener("10.1.0.1");
	struct rdma_cm_id *v4 = listen_with(new_id(), "0.0.0.0");
	CHECK(!v4->verbs && !v6->verbs);
	reach(v4, "10.1.0.1");
	reach(v4, "10.2.0.1");
	reach(v4, "127.0.0.1");
	reach(v6, "fd01::1");
	reach(v6, "fe80::1%near1");
	reach(v6, "::1");
	CHECK(!rdma_destroy_id(v6));
	expect_no_listener("fd01::1");
}

CASE(one_wildcard_takes_both_families)
{
	struct rdma_cm_id *listener = listen_with(new_id(), "::");

	reach(listener, "10.2.0.1");
	reach(listener, "fd01::1");
}

CASE(processes_share_a_port_by_address)
{
	int socket;
	pid_t child = fork_with_socket(&socket);
	struct rdma_cm_id *listener = listen_with(new_id(), child ? "10.1.0.1" : "10.2.0.1");

	exchange(socket, 0);
	/* Either process may be the one that reads a request and passes it on. */
	for (int i = 0; i < 10; i++)
		reach(listener, child ? "10.1.0.1" : "10.2.0.1");
	expect_no_listener("fd01::1");
	exchange(socket, 0);
	CHECK(!child || status_of(child) == 0);
}

CASE(a_late_listener_sees_the_bound_port)
{
	struct rdma_cm_id *client = new_id();

	CHECK(!bind_error(client, "0.0.0.0", 5000));
	dial_with(client, "10.2.0.1");
	usleep(5000);
	struct rdma_cm_id *server = accept_next(listen_with(new_id(), "10.2.0.1"));
	expect_cm_event(client, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(ntohs(rdma_get_dst_port(server)) == 5000 && is_host(rdma_get_peer_addr(server), "10.2.0.1"));
}

CASE(an_unnamed_address_has_no_device)
{
	CHECK(bind_error(new_id(), "10.2.0.1", PORT) == ENODEV);
	CHECK(bind_error(new_id(), "fe80::1%near1", PORT) == ENODEV);
}
