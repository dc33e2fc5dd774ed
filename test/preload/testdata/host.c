/* Devices, addresses and ports. Cables near1 and near2 lead from 10.N.0.1 here to 10.N.0.2 there. */
#include "cm.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <net/if.h>

static void ip(const char *arguments)
{
	char command[128];

	sprintf(command, "ip %s", arguments);
	CHECK(!system(command));
}

static int entries_of(const char *path)
{
	DIR *directory = opendir(path);
	int count = 0;

	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

/* Returns the first index of an address in the GID table, or -1. */
static int gid_index(struct ibv_context *context, const char *host)
{
	struct ibv_port_attr port;
	char text[INET6_ADDRSTRLEN];
	union ibv_gid gid;

	CHECK(!ibv_query_port(context, 1, &port));
	for (int i = 0; i < port.gid_tbl_len; i++) {
		CHECK(!ibv_query_gid(context, 1, i, &gid));
		if (!strcmp(inet_ntop(AF_INET6, &gid, text, sizeof text), host))
			return i;
	}
	return -1;
}

/* Waits for an event, passing over changes of the GID table, which come with most others. */
static void expect_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;

	do {
		CHECK(is_readable(context->async_fd, 30000) && !ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type == IBV_EVENT_GID_CHANGE && type != IBV_EVENT_GID_CHANGE);
	CHECK(event.event_type == type);
}

static struct ibv_port_attr port_of(struct ibv_context *context)
{
	struct ibv_port_attr port;

	CHECK(!ibv_query_port(context, 1, &port));
	return port;
}

/* Prints each device, and the interface of its GID 0. */
CASE(list)
{
	int descriptors = entries_of("/proc/self/fd"), threads = entries_of("/proc/self/task"), count;
	struct ibv_device **devices = ibv_get_device_list(&count);
	uint64_t guids[count];

	for (int i = 0; i < count; i++) {
		guids[i] = ibv_get_device_guid(devices[i]);
		CHECK(ibv_get_device_index(devices[i]) == i && (!i || guids[i] != guids[i - 1]));
		printf("%s ", ibv_get_device_name(devices[i]));
	}
	CHECK(entries_of("/proc/self/fd") == descriptors && entries_of("/proc/self/task") == threads);
	for (int i = 0; i < count; i++) {
		struct ibv_context *context = ibv_open_device(devices[i]);
		struct ibv_gid_entry first, entry;
		struct ibv_device_attr attr;
		char name[IF_NAMESIZE];
		CHECK(context && !ibv_query_device(context, &attr) && attr.node_guid == guids[i]);
		CHECK(!ibv_query_gid_ex(context, 1, 0, &first, 0));
		for (int index = 1; index <= 3; index++)
			CHECK(!ibv_query_gid_ex(context, 1, index, &entry, 0) && !memcmp(&entry.gid, &first.gid, sizeof entry.gid));
		printf("%s ", if_indextoname(first.ndev_ifindex, name));
	}
	puts("end");
}

CASE(objects_of_two_devices_dont_mix)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(devices[0]));
	struct ibv_cq *cq = ibv_create_cq(ibv_open_device(devices[1]), 4, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};

	CHECK(pd && cq && !ibv_create_qp(pd, &attr) && errno == EINVAL);
}

static struct ibv_qp *new_datagram_qp(struct ibv_pd *pd)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, 4, NULL, NULL, 0);
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = {256, 1, 1, 1}, .qp_type = IBV_QPT_UD});

	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1}, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE));
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN));
	return qp;
}

static bool is_ipv4(const struct ibv_gid_entry *entry) { return IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)&entry->gid); }

/* Each datagram's GRH names its two GIDs and the route's hop limit, and leads back. */
CASE(datagrams_join_every_pair_of_gids)
{
	struct ibv_pd *pd = new_pd();
	struct ibv_qp *qp = new_datagram_qp(pd);
	struct ibv_gid_entry table[32];
	struct ibv_grh grh;
	struct ibv_mr *mr = register_memory(pd, &grh, sizeof grh);
	ssize_t count = ibv_query_gid_table(pd->context, table, 32, 0);

	CHECK(count >= 6);
	for (struct ibv_gid_entry *from = table; from < table + count; from++) {
		for (struct ibv_gid_entry *to = table; to < table + count; to++) {
			struct ibv_ah_attr back, there = {.is_global = 1, .port_num = 1, .grh = {.dgid = to->gid, .sgid_index = from->gid_index, .hop_limit = 1}};
			struct ibv_send_wr *bad, wr = {.opcode = IBV_WR_SEND, .wr.ud = {ibv_create_ah(pd, &there), qp->qp_num}};
			CHECK(!wr.wr.ud.ah == (is_ipv4(from) != is_ipv4(to)));
			if (!wr.wr.ud.ah)
				continue;
			post_receive(qp, part_of(mr, 0, sizeof grh));
			CHECK(!ibv_post_send(qp, &wr, &bad));
			struct ibv_wc wc = next_completion(qp->recv_cq);
			union ibv_gid own;
			CHECK(!ibv_init_ah_from_wc(pd->context, 1, &wc, &grh, &back) && !ibv_query_gid(pd->context, 1, back.grh.sgid_index, &own));
			CHECK(!memcmp(&back.grh.dgid, &from->gid, sizeof own) && !memcmp(&own, &to->gid, sizeof own));
			CHECK((is_ipv4(to) ? ((uint8_t *)&grh)[28] : grh.hop_limit) == 64);
		}
	}
}

CASE(the_port_follows_its_interface)
{
	struct ibv_context *context = open_device();
	struct rdma_cm_id *wildcard = listen_with(new_id(), "0.0.0.0"), *bound = new_id(), *first = new_id();

	CHECK(port_of(context).active_mtu == IBV_MTU_1024);
	ip("link set near1 mtu 9000");
	CHECK(port_of(context).active_mtu == IBV_MTU_4096);

	ip("addr add 10.5.0.1/24 dev near1");
	expect_event(context, IBV_EVENT_GID_CHANGE);
	int index = gid_index(context, "::ffff:10.5.0.1");
	CHECK(index > 3);
	reach(wildcard, "10.5.0.1");

	CHECK(!rdma_bind_addr(first, address_of("10.1.0.1", 0)) && !rdma_bind_addr(bound, address_of("10.5.0.1", 0)));
	ip("addr del 10.1.0.1/24 dev near1");
	expect_cm_event(first, RDMA_CM_EVENT_ADDR_CHANGE);
	CHECK(gid_index(context, "::ffff:10.1.0.1") < 0 && gid_index(context, "::ffff:10.5.0.1") == index);
	reach(wildcard, "10.5.0.1");
	ip("addr add 10.6.0.1/24 dev near1");
	CHECK(gid_index(context, "::ffff:10.6.0.1") == 0);

	ip("link set near1 down");
	CHECK(port_of(context).state == IBV_PORT_DOWN);
	expect_event(context, IBV_EVENT_PORT_ERR);
	ip("link set near1 up");
	expect_event(context, IBV_EVENT_PORT_ACTIVE);
	CHECK(port_of(context).state == IBV_PORT_ACTIVE);

	ip("link del near1");
	expect_event(context, IBV_EVENT_PORT_ERR);
	expect_event(context, IBV_EVENT_DEVICE_FATAL);
	expect_cm_event(bound, RDMA_CM_EVENT_DEVICE_REMOVAL);
	CHECK(!rdma_destroy_id(bound) && !ibv_close_device(context));
	int count;
	CHECK(!strcmp(ibv_get_device_name(*ibv_get_device_list(&count)), "softverbs1") && count == 1);
	reach(wildcard, "10.2.0.1");
}

/* Takes a connection at any address, and then a word from it. It says when it listens. */
CASE(serve)
{
	struct rdma_cm_id *listener = listen_with(new_id(), "::");

	CHECK(!close(creat("listening", 0666)));
	struct rdma_cm_id *id = accept_next(listener);
	expect_cm_event(id, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(receive_word(id) == 7);
	expect_cm_event(id, RDMA_CM_EVENT_DISCONNECTED);
}

/* It dies without a word, so the server hears of that from the reaper. */
CASE(call)
{
	struct rdma_cm_id *id = dial(argument);

	expect_cm_event(id, RDMA_CM_EVENT_ESTABLISHED);
	send_word(id, 7);
	_Exit(0);
}

CASE(open) { open_device(); }

CASE(resolve_fails)
{
	struct rdma_cm_id *id = new_id();

	CHECK(!rdma_resolve_addr(id, NULL, address_of(argument, PORT), 2000));
	CHECK(expect_cm_event(id, RDMA_CM_EVENT_ADDR_ERROR).status == -ENETUNREACH);
}

/* Listens until the file "done" exists, and checks that no request has come. */
CASE(listen_in_vain)
{
	struct rdma_cm_id *listener = listen_with(new_id(), "::");

	CHECK(!close(creat("listening", 0666)));
	while (access("done", F_OK))
		usleep(1000);
	CHECK(!is_readable(listener->channel->fd, 0));
}

/* The kernel answers that nothing has RoCEv2's port, and a request gets no answer. */
CASE(nothing_gets_in)
{
	struct sockaddr *to = address_of(argument, atoi(getenv("SOFTVERBS_UDP_PORT")));
	int socket_to = socket(to->sa_family, SOCK_DGRAM, 0);
	char byte = 0;

	CHECK(!connect(socket_to, to, sizeof(struct sockaddr_in6)) && send(socket_to, &byte, 1, 0) == 1);
	CHECK(is_readable(socket_to, 30000) && recv(socket_to, &byte, 1, 0) < 0 && errno == ECONNREFUSED);
	CHECK(!is_readable(dial(argument)->channel->fd, 150));
}

enum { WORDS = 200 };

/* Counts through the first cable, and from halfway through the second. */
CASE(failover_server)
{
	struct rdma_cm_id *listener = listen_with(new_id(), "0.0.0.0"), *rails[2];

	CHECK(!close(creat("listening", 0666)));
	for (int i = 0; i < 2; i++)
		rails[i] = accept_next(listener);
	CHECK(rails[0]->verbs != rails[1]->verbs);
	for (int word = 0; word < WORDS; word++)
		CHECK(receive_word(rails[word >= WORDS / 2]) == word);
}

CASE(failover_client)
{
	const char *const peers[] = {"10.1.0.2", "10.2.0.2"}, *const sources[] = {"10.1.0.1", "10.2.0.1"};
	struct rdma_cm_id *rails[2];
	uint64_t word = 0;

	for (int i = 0; i < 2; i++) {
		rails[i] = dial(peers[i]);
		expect_cm_event(rails[i], RDMA_CM_EVENT_ESTABLISHED);
		CHECK(ibv_get_device_index(rails[i]->verbs->device) == i && is_host(rdma_get_local_addr(rails[i]), sources[i]));
	}
	for (; word < WORDS / 2; word++)
		send_word(rails[0], word);
	ip("link set near1 down");
	expect_event(rails[0]->verbs, IBV_EVENT_PORT_ERR);
	post_request(rails[0]->qp, IBV_WR_SEND, part_of(register_memory(rails[0]->pd, &word, sizeof word), 0, sizeof word), NULL, 0);
	CHECK(next_completion(rails[0]->send_cq).status == IBV_WC_RETRY_EXC_ERR);
	for (; word < WORDS; word++)
		send_word(rails[1], word);
}

/* With both cables in one subnet, the routing table prefers the first, which then leads nowhere. */
CASE(each_device_keeps_to_its_cable)
{
	struct rdma_cm_id *id = new_id();

	CHECK(!rdma_bind_addr(id, address_of("10.7.0.3", 0)));
	expect_cm_event(dial_with(id, "10.7.0.4"), RDMA_CM_EVENT_ESTABLISHED);
	send_word(id, 7);
}

CASE(ordinary_answers)
{
	struct ibv_context *context = open_device();

	CHECK(gid_index(context, "fd99::1") < 0);
	listen_with(new_id(), "127.0.0.1");
}

CASE(refusals)
{
	struct ibv_pd *pd = new_pd();
	struct ibv_qp *qp = new_qp(pd, NULL);
	struct ibv_recv_wr *bad, wr = {0};
	uint16_t pkey;

	CHECK(ibv_post_recv(qp, &wr, &bad) == EINVAL);
	CHECK(ibv_query_pkey(pd->context, 1, 5, &pkey));
	CHECK(!ibv_import_pd(pd->context, 1));
	CHECK(rdma_create_qp(new_id(), pd, &(struct ibv_qp_init_attr){0}));
	CHECK(ibv_dealloc_pd(pd) == EBUSY);
	listen_with(new_id(), "0.0.0.0");
}
