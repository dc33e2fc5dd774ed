// verbs-shell lets a test drive stock libibverbs and librdmacm on the Linux peer.
//
//   verbs-shell IP PORT
//
// It takes one TCP connection and reads lines of a command, an address (or "-") and numbers. It
// answers each with a line of numbers, and exits at the first call that fails.
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MEMORY_SIZE = 4 << 20, DEPTH = 128, QKEY = 0x01234567, PSN = 0xfffff0, WAIT_MS = 60000 };
enum { REMOTE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };
enum { FLUSHES = IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT };

static FILE *in, *out;
static char address[64];
static uint64_t arg[8];

static char *memory;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_comp_channel *completions;
static struct ibv_cq *cq;
static struct ibv_srq *srq;
static struct ibv_qp *qp;
static struct ibv_ah *ah;
static struct rdma_event_channel *events;
static struct rdma_cm_id *id;
static int gid_index;

#define CHECK(ok) check(ok, #ok)
static void check(int ok, const char *what)
{
	if (!ok) {
		fprintf(stderr, "failed: %s: %s\n", what, strerror(errno));
		exit(1);
	}
}

static void await(int fd)
{
	CHECK(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, WAIT_MS) == 1);
}

static struct addrinfo *socket_address(const char *host, uint64_t port)
{
	char service[24];
	struct addrinfo *found;
	snprintf(service, sizeof service, "%" PRIu64, port);
	CHECK(!getaddrinfo(host, service, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found));
	return found;
}

static union ibv_gid gid(void)
{
	union ibv_gid g = { .raw = { [10] = 0xff, 0xff } };
	CHECK(inet_pton(AF_INET, address, g.raw + 12) == 1 || inet_pton(AF_INET6, address, g.raw) == 1);
	return g;
}

// open OWN-ADDRESS USE-SRQ: answers the region's address and key.
static void open_device(void)
{
	struct ibv_context **all = rdma_get_devices(NULL);
	CHECK(all && (context = all[0]) && (events = rdma_create_event_channel()));
	for (union ibv_gid own = gid(), g;; gid_index++) {
		CHECK(!ibv_query_gid(context, 1, gid_index, &g));
		if (!memcmp(&g, &own, sizeof g))
			break;
	}
	memory = mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, open("/dev/dax0.0", O_RDWR), 0);
	CHECK(memory != MAP_FAILED && (pd = ibv_alloc_pd(context)));
	CHECK(!!(mr = ibv_reg_mr(pd, memory, MEMORY_SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | REMOTE | FLUSHES)));
	CHECK((completions = ibv_create_comp_channel(context)) && (cq = ibv_create_cq(context, 2 * DEPTH, NULL, completions, 0)));
	if (arg[0])
		CHECK(!!(srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH, 1, 0 } })));
	fprintf(out, "%" PRIuPTR " %u", (uintptr_t)memory, mr->rkey);
}

static struct ibv_qp_init_attr_ex qp_description(enum ibv_qp_type type)
{
	uint64_t ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	if (type != IBV_QPT_UD)
		ops |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	if (type == IBV_QPT_RC)
		ops |= IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
		       IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE;
	return (struct ibv_qp_init_attr_ex){
		.send_cq = cq, .recv_cq = cq, .srq = srq, .cap = { DEPTH, DEPTH, 2, 1, 64 }, .qp_type = type, .sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .pd = pd, .send_ops_flags = ops,
	};
}

// unreliable PEER-ADDRESS TYPE PEER-QP: makes a ready UC or UD QP, and answers its number.
static void make_unreliable(void)
{
	struct ibv_qp_init_attr_ex description = qp_description(arg[0]);
	struct ibv_qp_attr a = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_4096, .dest_qp_num = arg[1], .rq_psn = PSN, .sq_psn = PSN,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh = { .dgid = gid(), .sgid_index = gid_index, .hop_limit = 64 } },
	};
	int ud = arg[0] == IBV_QPT_UD;
	CHECK((qp = ibv_create_qp_ex(context, &description)) && (ah = ibv_create_ah(pd, &a.ah_attr)));
	CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
	a.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | (ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)));
	a.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN));
	fprintf(out, "%u", qp->qp_num);
}

// event: answers the next CM event's type and status, and the first 8 bytes of its private data.
static void next_event(void)
{
	struct rdma_cm_event *event;
	uint64_t data = 0;
	await(events->fd);
	CHECK(!rdma_get_cm_event(events, &event));
	if (event->param.conn.private_data_len >= sizeof data)
		memcpy(&data, event->param.conn.private_data, sizeof data);
	id = event->id;
	fprintf(out, "%u %u %" PRIu64 " ", event->event, (unsigned)event->status, data);
	rdma_ack_cm_event(event);
}

// listen OWN-ADDRESS PORT
static void listen_cm(void)
{
	CHECK(!rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
	CHECK(!rdma_bind_addr(id, socket_address(address, arg[0])->ai_addr) && !rdma_listen(id, 1));
}

// The private data is the command's second number.
static struct rdma_conn_param make_reliable(void)
{
	struct ibv_qp_init_attr_ex description = qp_description(IBV_QPT_RC);
	uint8_t timeout = 14;
	CHECK(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout));
	CHECK(!rdma_create_qp_ex(id, &description));
	qp = id->qp;
	return (struct rdma_conn_param){ &arg[1], sizeof arg[1], 16, 16, .retry_count = 7, .rnr_retry_count = 7, .srq = !!srq };
}

// connect PEER-ADDRESS PORT DATA
static void connect_cm(void)
{
	CHECK(!rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
	CHECK(!rdma_resolve_addr(id, NULL, socket_address(address, arg[0])->ai_addr, WAIT_MS));
	next_event();
	CHECK(!rdma_resolve_route(id, WAIT_MS));
	next_event();
	struct rdma_conn_param param = make_reliable();
	CHECK(!rdma_connect(id, &param));
}

// accept - 0 DATA
static void accept_cm(void)
{
	struct rdma_conn_param param = make_reliable();
	CHECK(!rdma_accept(id, &param));
}

// reject - DATA
static void reject_cm(void) { CHECK(!rdma_reject(id, arg, sizeof arg[0])); }

static void disconnect_cm(void) { CHECK(!rdma_disconnect(id)); }

// post - OPCODE OFFSET LENGTH REMOTE-ADDRESS RKEY A B
static void post(void)
{
	struct ibv_qp_ex *q = ibv_qp_to_qp_ex(qp);
	uint64_t local = (uintptr_t)memory + arg[1], length = arg[2], remote = arg[3], rkey = arg[4], a = arg[5], b = arg[6];
	ibv_wr_start(q);
	q->wr_flags = 0;
	switch (arg[0]) {
	case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(q, rkey, remote); break;
	case IBV_WR_RDMA_WRITE_WITH_IMM: ibv_wr_rdma_write_imm(q, rkey, remote, htonl(a)); break;
	case IBV_WR_SEND: ibv_wr_send(q); break;
	case IBV_WR_SEND_WITH_IMM: ibv_wr_send_imm(q, htonl(a)); break;
	case IBV_WR_SEND_WITH_INV: ibv_wr_send_inv(q, a); break;
	case IBV_WR_RDMA_READ: ibv_wr_rdma_read(q, rkey, remote); break;
	case IBV_WR_ATOMIC_CMP_AND_SWP: ibv_wr_atomic_cmp_swp(q, rkey, remote, a, b); break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD: ibv_wr_atomic_fetch_add(q, rkey, remote, a); break;
	case IBV_WR_FLUSH: ibv_wr_flush(q, rkey, remote, length, a, b); break;
	case IBV_WR_ATOMIC_WRITE: ibv_wr_atomic_write(q, rkey, remote, &a); break;
	default: CHECK(!"a known opcode");
	}
	if (qp->qp_type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(q, ah, rkey, QKEY);
	if (arg[0] != IBV_WR_FLUSH && arg[0] != IBV_WR_ATOMIC_WRITE)
		ibv_wr_set_sge(q, mr->lkey, local, length);
	CHECK(!ibv_wr_complete(q));
}

// window - TYPE OFFSET LENGTH: binds a new window, and answers its key.
static void bind_window(void)
{
	struct ibv_mw *mw = ibv_alloc_mw(pd, arg[0]);
	struct ibv_mw_bind_info info = { mr, (uintptr_t)memory + arg[1], arg[2], REMOTE };
	CHECK(!!mw);
	if (mw->type == IBV_MW_TYPE_1) {
		CHECK(!ibv_bind_mw(qp, mw, &(struct ibv_mw_bind){ .bind_info = info }));
	} else {
		struct ibv_send_wr *bad, wr = { .opcode = IBV_WR_BIND_MW, .bind_mw = { mw, ibv_inc_rkey(mw->rkey), info } };
		CHECK(!ibv_post_send(qp, &wr, &bad));
		mw->rkey = wr.bind_mw.rkey;
	}
	fprintf(out, "%u", mw->rkey);
}

// receive - OFFSET LENGTH
static void post_receive(void)
{
	struct ibv_sge sge = { (uintptr_t)memory + arg[0], arg[1], mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };
	CHECK(!(srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad)));
}

// poll: answers the next completion's status, opcode, length, immediate or key, and source QP.
static void next_completion(void)
{
	struct ibv_wc wc = { 0 };
	for (void *ignored; !ibv_req_notify_cq(cq, 0) && !ibv_poll_cq(cq, 1, &wc); ibv_ack_cq_events(cq, 1)) {
		await(completions->fd);
		CHECK(!ibv_get_cq_event(completions, &cq, &ignored));
	}
	// rxe reports an invalidation with the flag of the kernel verbs, not IBV_WC_WITH_INV.
	uint32_t value = wc.wc_flags & IBV_WC_WITH_IMM ? ntohl(wc.imm_data) : wc.invalidated_rkey;
	fprintf(out, "%u %u %u %u %u", wc.status, wc.opcode, wc.byte_len, value, wc.src_qp);
}

// put - OFFSET LENGTH, followed by the bytes; get - OFFSET LENGTH, answered with them first.
static void put(void) { CHECK(fread(memory + arg[0], 1, arg[1], in) == arg[1]); }
static void get(void) { CHECK(fwrite(memory + arg[0], 1, arg[1], out) == arg[1]); }

static const struct {
	const char *name;
	void (*run)(void);
} commands[] = {
	{ "open", open_device }, { "unreliable", make_unreliable }, { "listen", listen_cm }, { "connect", connect_cm },
	{ "accept", accept_cm }, { "reject", reject_cm }, { "disconnect", disconnect_cm }, { "event", next_event },
	{ "post", post }, { "window", bind_window }, { "receive", post_receive }, { "poll", next_completion },
	{ "put", put }, { "get", get },
};

static void run(char *line)
{
	char name[16];
	int used;
	size_t i = 0;
	CHECK(sscanf(line, "%15s %63s%n", name, address, &used) == 2);
	line += used;
	for (size_t n = 0; n < sizeof arg / sizeof *arg; n++)
		arg[n] = strtoull(line, &line, 10);
	while (strcmp(commands[i].name, name))
		CHECK(++i < sizeof commands / sizeof *commands);
	commands[i].run();
	fputc('\n', out);
	fflush(out);
}

int main(int argc, char **argv)
{
	CHECK(argc == 3);
	struct addrinfo *own = socket_address(argv[1], atoi(argv[2]));
	int server = socket(own->ai_family, SOCK_STREAM, 0);
	CHECK(!setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	CHECK(!bind(server, own->ai_addr, own->ai_addrlen) && !listen(server, 1));
	await(server);
	int connection = accept(server, NULL, NULL);
	CHECK((in = fdopen(connection, "r")) && (out = fdopen(dup(connection), "w")));
	for (char line[512]; fgets(line, sizeof line, in);)
		run(line);
	return 0;
}
