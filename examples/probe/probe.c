/*
 * The other half of "softverbs probe", on stock libibverbs and librdmacm.
 *
 *   cc -o probe probe.c -libverbs -lrdmacm
 *   ./probe --listen HOST:PORT [FILE]   be the responder; FILE, or a DAX device, is its persistent memory
 *   ./probe HOST:PORT                   try each operation on a responder
 *
 * internal/cli/probe describes the protocol.
 */
#define _GNU_SOURCE
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

/*
 * Older headers lack FLUSH and ATOMIC WRITE, so their part of the ABI is spelled out here. A provider
 * without them refuses the QP, and the calls below are then never made.
 */
enum { ACCESS_FLUSH_GLOBAL = 1 << 8, ACCESS_FLUSH_PERSISTENT = 1 << 9 };
enum { QP_WITH_FLUSH = 1 << 11, QP_WITH_ATOMIC_WRITE = 1 << 12 };
enum { PLACE_GLOBAL = 1, PLACE_PERSISTENT = 2 };

struct newer_calls {
	void (*atomic_write)(struct ibv_qp_ex *, uint32_t rkey, uint64_t address, const void *word);
	void (*flush)(struct ibv_qp_ex *, uint32_t rkey, uint64_t address, size_t length, uint8_t placement, uint8_t level);
};

static struct newer_calls newer_calls(struct ibv_qp_ex *qp)
{
	struct newer_calls calls;

	memcpy(&calls, (char *)qp + offsetof(struct ibv_qp_ex, wr_abort) + sizeof(qp->wr_abort), sizeof(calls));
	return calls;
}

#define MAGIC "SVP\1"
#define INITIAL_WORD 0x1111111111111111ULL
#define OPERAND 0x2222222222222222ULL
enum { MEMORY_SIZE = 6000, IMMEDIATE = 0x01020304, TRIAL_SECONDS = 30, DAX_ALIGNMENT = 2 << 20 };

/* Numbers on the wire are big-endian. */
struct hello {
	char magic[4];
	uint8_t trial;
};

struct welcome {
	char magic[4];
	uint32_t error;
	uint64_t address;
	uint32_t key;
} __attribute__((packed));

struct report {
	uint32_t has_immediate, immediate, length;
	uint8_t memory[MEMORY_SIZE];
};

enum operation { SEND, WRITE, READ, COMPARE_SWAP, FETCH_ADD, ATOMIC_WRITE, FLUSH };

static const struct trial {
	const char *name;
	enum operation op;
	int right;
	bool immediate;
	uint8_t placement, whole_region;
} trials[] = {
	{.name = "send", .op = SEND},
	{.name = "send-immediate", .op = SEND, .immediate = true},
	{.name = "write", .op = WRITE, .right = IBV_ACCESS_REMOTE_WRITE},
	{.name = "write-immediate", .op = WRITE, .right = IBV_ACCESS_REMOTE_WRITE, .immediate = true},
	{.name = "read", .op = READ, .right = IBV_ACCESS_REMOTE_READ},
	{.name = "compare-swap", .op = COMPARE_SWAP, .right = IBV_ACCESS_REMOTE_ATOMIC},
	{.name = "fetch-add", .op = FETCH_ADD, .right = IBV_ACCESS_REMOTE_ATOMIC},
	{.name = "atomic-write", .op = ATOMIC_WRITE, .right = IBV_ACCESS_REMOTE_WRITE},
	{"flush-global", FLUSH, ACCESS_FLUSH_GLOBAL, false, PLACE_GLOBAL, 0},
	{"flush-global-region", FLUSH, ACCESS_FLUSH_GLOBAL, false, PLACE_GLOBAL, 1},
	{"flush-persistent", FLUSH, ACCESS_FLUSH_PERSISTENT, false, PLACE_PERSISTENT, 0},
	{"flush-persistent-region", FLUSH, ACCESS_FLUSH_PERSISTENT, false, PLACE_PERSISTENT, 1},
};
#define TRIALS (sizeof(trials) / sizeof(trials[0]))

static void die(const char *doing)
{
	fprintf(stderr, "probe: %s: %s\n", doing, strerror(errno));
	exit(1);
}

static void set_word(uint8_t *memory, uint64_t value) { memcpy(memory, &value, sizeof(value)); }

static void server_data(uint8_t *memory)
{
	for (int i = 0; i < MEMORY_SIZE; i++)
		memory[i] = i % 251 + 1;
	set_word(memory, INITIAL_WORD);
}

static void client_data(uint8_t *memory)
{
	for (int i = 0; i < MEMORY_SIZE; i++)
		memory[i] = 255 - i % 241;
}

/* One trial's connection. Its id has no event channel, so librdmacm's calls block. */
struct connection {
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_cq *sends, *receives;
	struct ibv_mr *memory, *report;
};

static struct report report;

/* open_queues returns an errno if the device has no QP that can post these newer operations. */
static int open_queues(struct connection *c, uint64_t newer_operations)
{
	c->pd = ibv_alloc_pd(c->id->verbs);
	c->sends = ibv_create_cq(c->id->verbs, 4, NULL, NULL, 0);
	c->receives = ibv_create_cq(c->id->verbs, 4, NULL, NULL, 0);
	if (!c->pd || !c->sends || !c->receives)
		die("create a domain and CQs");
	c->report = ibv_reg_mr(c->pd, &report, sizeof(report), IBV_ACCESS_LOCAL_WRITE);
	if (!c->report)
		die("register memory");

	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RC, .send_cq = c->sends, .recv_cq = c->receives,
		.cap = {.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1},
		.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = c->pd,
	};
	if (newer_operations) {
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | newer_operations;
	}
	if (rdma_create_qp_ex(c->id, &attr) == 0)
		return 0;
	if (!newer_operations)
		die("create a QP");
	return errno ? errno : EOPNOTSUPP;
}

static void close_connection(struct connection *c)
{
	if (c->id->qp)
		rdma_destroy_qp(c->id);
	if (c->memory)
		ibv_dereg_mr(c->memory);
	ibv_dereg_mr(c->report);
	ibv_destroy_cq(c->sends);
	ibv_destroy_cq(c->receives);
	ibv_dealloc_pd(c->pd);
	rdma_destroy_id(c->id);
}

static struct ibv_sge all_of(struct ibv_mr *region)
{
	return (struct ibv_sge){(uintptr_t)region->addr, region->length, region->lkey};
}

static void post_receive(struct connection *c, struct ibv_mr *into)
{
	struct ibv_sge sge = all_of(into);
	struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;

	if ((errno = ibv_post_recv(c->id->qp, &wr, &bad)))
		die("post a receive");
}

/* await gives IBV_WC_RESP_TIMEOUT_ERR if nothing completes. */
static struct ibv_wc await(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	for (time_t end = time(NULL) + TRIAL_SECONDS; time(NULL) < end; usleep(200))
		if (ibv_poll_cq(cq, 1, &wc) == 1)
			return wc;
	return (struct ibv_wc){.status = IBV_WC_RESP_TIMEOUT_ERR};
}

/* send_message sends a region, or for NULL an empty message. */
static bool send_message(struct connection *c, struct ibv_mr *from)
{
	struct ibv_sge sge = from ? all_of(from) : (struct ibv_sge){0};
	struct ibv_send_wr wr = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED, .sg_list = &sge, .num_sge = from != NULL}, *bad;

	return ibv_post_send(c->id->qp, &wr, &bad) == 0 && await(c->sends).status == IBV_WC_SUCCESS;
}

static struct rdma_conn_param parameters(const void *private_data, size_t length)
{
	/* Linux grants the read, atomic and flush rights only to a QP with responder resources. */
	return (struct rdma_conn_param){
		.private_data = private_data, .private_data_len = length,
		.responder_resources = 1, .initiator_depth = 1, .retry_count = 6, .rnr_retry_count = 7,
	};
}

/* The responder. */

static void answer(struct connection *c, const uint8_t *memory)
{
	struct ibv_wc wc;

	memset(&report, 0, sizeof(report));
	while ((wc = await(c->receives)).status == IBV_WC_SUCCESS) {
		bool has_immediate = wc.wc_flags & IBV_WC_WITH_IMM;

		if (wc.byte_len == 0 && !has_immediate) {
			memcpy(report.memory, memory, MEMORY_SIZE);
			send_message(c, c->report);
			break;
		}
		report.length = htobe32(wc.byte_len);
		report.has_immediate = htobe32(has_immediate);
		report.immediate = has_immediate ? wc.imm_data : 0;
	}
	/* A disconnect could overtake a NAK, and hide the status from the client. */
	if (wc.status != IBV_WC_SUCCESS)
		usleep(100 * 1000);
}

static void serve_trial(struct rdma_cm_id *id, const struct trial *t, uint8_t *memory)
{
	struct connection c = {.id = id};
	struct welcome welcome = {.magic = MAGIC};
	int base = IBV_ACCESS_LOCAL_WRITE | (t->op == FLUSH ? IBV_ACCESS_REMOTE_WRITE : 0);
	uint8_t saved[MEMORY_SIZE];

	open_queues(&c, 0);
	if (!(c.memory = ibv_reg_mr(c.pd, memory, MEMORY_SIZE, base | t->right))) {
		welcome.error = htobe32(errno ? errno : EINVAL);
		c.memory = ibv_reg_mr(c.pd, memory, MEMORY_SIZE, base);
	}
	if (!c.memory) {
		/* Many devices can't register a file's pages at all. */
		static uint8_t plain[MEMORY_SIZE] __attribute__((aligned(8)));

		if (!(c.memory = ibv_reg_mr(c.pd, memory = plain, MEMORY_SIZE, base)))
			die("register memory");
	}
	memcpy(saved, memory, MEMORY_SIZE);
	server_data(memory);
	welcome.address = htobe64((uintptr_t)memory);
	welcome.key = htobe32(c.memory->rkey);
	post_receive(&c, c.memory);
	post_receive(&c, c.memory);

	struct rdma_conn_param param = parameters(&welcome, sizeof(welcome));
	if (rdma_accept(id, &param) == 0) {
		answer(&c, memory);
		rdma_disconnect(id);
	}
	close_connection(&c);
	memcpy(memory, saved, MEMORY_SIZE);
}

static uint8_t *map_persistent(const char *path)
{
	struct stat info;
	int fd = open(path, O_RDWR | O_CREAT, 0666);

	if (fd < 0 || fstat(fd, &info))
		die(path);
	if (S_ISREG(info.st_mode) && info.st_size < MEMORY_SIZE && ftruncate(fd, MEMORY_SIZE))
		die(path);
	uint8_t *memory = mmap(NULL, S_ISCHR(info.st_mode) ? DAX_ALIGNMENT : MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		die(path);
	close(fd);
	return memory;
}

static void serve(const char *text, struct sockaddr *address, const char *path)
{
	static uint8_t ordinary[MEMORY_SIZE] __attribute__((aligned(8)));
	uint8_t *persistent = path ? map_persistent(path) : ordinary;
	struct rdma_cm_id *listener, *id;
	sigset_t ending;

	sigemptyset(&ending);
	sigaddset(&ending, SIGINT);
	sigaddset(&ending, SIGTERM);
	if (rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP) || rdma_bind_addr(listener, address) || rdma_listen(listener, 8))
		die("listen");
	printf("serving probes at %s\n", text);
	fflush(stdout);
	while (rdma_get_request(listener, &id) == 0) {
		const struct rdma_conn_param *asked = &id->event->param.conn;
		const struct hello *hello = asked->private_data;

		if (asked->private_data_len < sizeof(*hello) || memcmp(hello->magic, MAGIC, 4) || hello->trial >= TRIALS) {
			rdma_reject(id, NULL, 0);
			rdma_destroy_id(id);
			continue;
		}
		/* A signal waits for the trial, which gives the file its own bytes back. */
		const struct trial *t = &trials[hello->trial];
		sigprocmask(SIG_BLOCK, &ending, NULL);
		serve_trial(id, t, t->placement == PLACE_PERSISTENT ? persistent : ordinary);
		sigprocmask(SIG_UNBLOCK, &ending, NULL);
	}
	die("wait for a client");
}

/* The requester. */

static int post_newer(struct connection *c, const struct trial *t, uint64_t address, uint32_t key)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(c->id->qp);
	struct ibv_sge sge = all_of(c->memory);

	if (!qp)
		return EOPNOTSUPP;
	ibv_wr_start(qp);
	if (t->op == FLUSH) {
		qp->wr_flags = 0;
		ibv_wr_rdma_write(qp, key, address);
		ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
	}
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (t->op == FLUSH)
		newer_calls(qp).flush(qp, key, address, MEMORY_SIZE, t->placement, t->whole_region);
	else
		newer_calls(qp).atomic_write(qp, key, address, c->memory->addr);
	return ibv_wr_complete(qp);
}

static int post(struct connection *c, const struct trial *t, uint64_t address, uint32_t key)
{
	struct ibv_sge sge = all_of(c->memory);
	struct ibv_send_wr wr = {
		.sg_list = &sge, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED, .imm_data = htobe32(IMMEDIATE),
		.wr.rdma = {.remote_addr = address, .rkey = key},
	}, *bad;

	switch (t->op) {
	case SEND:
		wr.opcode = t->immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
		break;
	case WRITE:
		wr.opcode = t->immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
		break;
	case READ:
		wr.opcode = IBV_WR_RDMA_READ;
		break;
	case COMPARE_SWAP:
	case FETCH_ADD:
		sge.length = 8;
		wr.opcode = t->op == FETCH_ADD ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
		wr.wr.atomic.remote_addr = address;
		wr.wr.atomic.rkey = key;
		wr.wr.atomic.compare_add = t->op == FETCH_ADD ? OPERAND : INITIAL_WORD;
		wr.wr.atomic.swap = OPERAND;
		break;
	default:
		return post_newer(c, t, address, key);
	}
	return ibv_post_send(c->id->qp, &wr, &bad);
}

static bool bytes_are_right(const struct trial *t, const uint8_t *local)
{
	struct report want = {
		.has_immediate = htobe32(t->immediate), .immediate = htobe32(t->immediate ? IMMEDIATE : 0),
		.length = htobe32(t->op == SEND || t->immediate ? MEMORY_SIZE : 0),
	};
	uint8_t want_local[MEMORY_SIZE];

	client_data(want_local);
	server_data(want.memory);
	if (t->op == READ) {
		server_data(want_local);
	} else if (t->op == COMPARE_SWAP || t->op == FETCH_ADD) {
		set_word(want_local, INITIAL_WORD);
		set_word(want.memory, t->op == FETCH_ADD ? INITIAL_WORD + OPERAND : OPERAND);
	} else {
		memcpy(want.memory, want_local, t->op == ATOMIC_WRITE ? 8 : MEMORY_SIZE);
	}
	return !memcmp(&want, &report, sizeof(want)) && !memcmp(want_local, local, MEMORY_SIZE);
}

/* verdict prints a line of the table, and returns whether it shows a fault. */
static bool verdict(const struct trial *t, const char *result, const char *detail)
{
	printf("%-25s%-17s%s\n", t->name, result, detail);
	return !strcmp(result, "failed");
}

static bool try_connected(struct connection *c, const struct trial *t, struct welcome welcome)
{
	int error = post(c, t, be64toh(welcome.address), be32toh(welcome.key));
	enum ibv_wc_status status = error ? IBV_WC_SUCCESS : await(c->sends).status;
	char detail[200];

	if (status == IBV_WC_SUCCESS) {
		bool reported = send_message(c, NULL) && await(c->receives).status == IBV_WC_SUCCESS;

		if (error)
			return verdict(t, "not-postable", strerror(error));
		if (!reported)
			return verdict(t, "failed", "it completed, but the server sent no report");
		if (!bytes_are_right(t, c->memory->addr))
			return verdict(t, "failed", "it completed, but left wrong bytes");
		return verdict(t, "executed", "bytes checked");
	}
	if (status != IBV_WC_REM_INV_REQ_ERR && status != IBV_WC_REM_ACCESS_ERR && status != IBV_WC_REM_OP_ERR)
		return verdict(t, "failed", ibv_wc_status_str(status));
	if (!welcome.error)
		return verdict(t, "refused", ibv_wc_status_str(status));
	snprintf(detail, sizeof(detail), "there: %s; tried without the right: %s", strerror(be32toh(welcome.error)), ibv_wc_status_str(status));
	return verdict(t, "not-registrable", detail);
}

static bool try(struct sockaddr *address, const struct trial *t)
{
	static uint8_t local[MEMORY_SIZE] __attribute__((aligned(8)));
	struct hello hello = {.magic = MAGIC, .trial = t - trials};
	struct rdma_conn_param param = parameters(&hello, sizeof(hello));
	struct connection c = {0};
	struct welcome welcome;

	if (rdma_create_id(NULL, &c.id, NULL, RDMA_PS_TCP) || rdma_resolve_addr(c.id, NULL, address, 5000) || rdma_resolve_route(c.id, 5000))
		die("find an RDMA device that reaches the server");
	int error = open_queues(&c, t->op == FLUSH ? QP_WITH_FLUSH : t->op == ATOMIC_WRITE ? QP_WITH_ATOMIC_WRITE : 0);
	if (error) {
		close_connection(&c);
		return verdict(t, "not-postable", strerror(error));
	}
	client_data(local);
	if (!(c.memory = ibv_reg_mr(c.pd, local, MEMORY_SIZE, IBV_ACCESS_LOCAL_WRITE)))
		die("register memory");
	post_receive(&c, c.report);
	if (rdma_connect(c.id, &param))
		die("connect");
	const struct rdma_conn_param *answered = &c.id->event->param.conn;
	if (answered->private_data_len < sizeof(welcome) || memcmp(answered->private_data, MAGIC, 4)) {
		errno = EPROTO;
		die("the peer is not a probe server");
	}
	memcpy(&welcome, answered->private_data, sizeof(welcome));
	bool faulty = try_connected(&c, t, welcome);
	rdma_disconnect(c.id);
	close_connection(&c);
	return faulty;
}

static struct sockaddr *resolve(const char *text)
{
	static struct sockaddr_storage address;
	char *host = strdupa(text), *port = strrchr(host, ':');
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;

	if (port) {
		*port++ = 0;
		if (host[0] == '[' && port[-2] == ']') {
			host++;
			port[-2] = 0;
		}
	}
	if (!port || getaddrinfo(host, port, &hints, &found)) {
		fprintf(stderr, "probe: \"%s\" is not an address: type HOST:PORT, such as 192.0.2.1:7473\n", text);
		exit(1);
	}
	memcpy(&address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	return (struct sockaddr *)&address;
}

int main(int argc, char **argv)
{
	bool faulty = false;

	if ((argc == 3 || argc == 4) && !strcmp(argv[1], "--listen"))
		serve(argv[2], resolve(argv[2]), argv[3]);
	if (argc != 2 || argv[1][0] == '-') {
		fprintf(stderr, "usage: probe HOST:PORT\n       probe --listen HOST:PORT [FILE]\n");
		return 1;
	}
	struct sockaddr *address = resolve(argv[1]);
	printf("%-25s%-17s%s\n", "OPERATION", "RESULT", "DETAIL");
	for (size_t i = 0; i < TRIALS; i++)
		faulty |= try(address, &trials[i]);
	return faulty;
}
