/*
 * Edge cases of libibverbs, on the first device. Each prints one line, "name: what happened", with
 * nothing in it that differs between runs, so that two devices can be compared. An argument chooses
 * the cases whose names start with it.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define COUNT(array) (int)(sizeof array / sizeof *array)
#define NEED(condition) ((condition) ? (void)0 : (printf(" line %d failed: %m\n", __LINE__), exit(1)))

enum {
	SIZE = 16384,
	QKEY = 0x11,
	REMOTE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	ALL = IBV_ACCESS_LOCAL_WRITE | REMOTE,
	/* How long to wait for what must come, and for what probably won't. */
	PATIENCE_MS = 5000,
	QUIET_MS = 30,
};

/* Each case gets these afresh. Requests go from a to b, and from the first half of memory to the second. */
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_qp *a, *b;
static struct ibv_ah_attr self;
static struct ibv_device_attr limits;
static char memory[2 * SIZE] __attribute__((aligned(4096)));
static char *const target = memory + SIZE;
static const char *chosen = "";

static const char *const state_names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
static const char *const type_names[] = {[IBV_QPT_RC] = "RC", [IBV_QPT_UC] = "UC", [IBV_QPT_UD] = "UD"};

static void find_own_address(void)
{
	self = (struct ibv_ah_attr){.is_global = 1, .port_num = 1, .grh.hop_limit = 64};
	for (;; self.grh.sgid_index++) {
		NEED(!ibv_query_gid(context, 1, self.grh.sgid_index, &self.grh.dgid));
		if (self.grh.dgid.raw[0] == 0 && self.grh.dgid.raw[10] == 0xff)
			return;
	}
}

__attribute__((format(printf, 1, 2))) static bool begin(const char *format, ...)
{
	char name[100];
	va_list values;

	va_start(values, format);
	vsnprintf(name, sizeof name, format, values);
	va_end(values);
	if (strncmp(name, chosen, strlen(chosen)))
		return false;
	printf("%s:", name);
	alarm(30);
	struct ibv_device **devices = ibv_get_device_list(NULL);
	NEED(devices && devices[0] && (context = ibv_open_device(devices[0])));
	ibv_free_device_list(devices);
	NEED(!fcntl(context->async_fd, F_SETFL, O_NONBLOCK) && !ibv_query_device(context, &limits));
	NEED((pd = ibv_alloc_pd(context)) && (mr = ibv_reg_mr(pd, memory, sizeof memory, ALL | IBV_ACCESS_MW_BIND)));
	memset(memory, 'a', SIZE);
	memset(target, 0, SIZE);
	find_own_address();
	return true;
}

static bool end(void)
{
	printf("\n");
	fflush(stdout);
	NEED(!ibv_close_device(context));
	return false;
}

/* Runs the statement that follows as a case. */
#define CASE(...) for (bool running = begin(__VA_ARGS__); running; running = end())

static void say_error(int error) { printf(" %s", error ? strerrorname_np(error < 0 ? errno : error) : "ok"); }
static void say_made(void *object) { say_error(object ? 0 : errno); }

static struct ibv_cq *new_cq(int depth)
{
	struct ibv_cq *cq = ibv_create_cq(context, depth, NULL, NULL, 0);

	NEED(cq);
	return cq;
}

static struct ibv_qp_init_attr usual_qp(enum ibv_qp_type type)
{
	struct ibv_cq *cq = new_cq(63);

	return (struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = {7, 7, 2, 2, 32}, .qp_type = type};
}

static struct ibv_qp *new_qp(struct ibv_qp_init_attr attr)
{
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);

	NEED(qp);
	return qp;
}

static struct ibv_qp_attr usual_attributes(enum ibv_qp_state state, struct ibv_qp *peer)
{
	return (struct ibv_qp_attr){
		.qp_state = state, .port_num = 1, .qkey = QKEY, .qp_access_flags = REMOTE, .path_mtu = IBV_MTU_1024, .ah_attr = self,
		.dest_qp_num = peer->qp_num, .timeout = 15, .retry_cnt = 2, .min_rnr_timer = 1, .max_rd_atomic = 2, .max_dest_rd_atomic = 2,
	};
}

/* Returns the attributes that a QP needs on its way up to a state. */
static int required(struct ibv_qp *qp, enum ibv_qp_state state)
{
	int reliable = qp->qp_type == IBV_QPT_RC, connected = qp->qp_type != IBV_QPT_UD;

	switch (state) {
	case IBV_QPS_INIT:
		return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
	case IBV_QPS_RTR:
		return IBV_QP_STATE | connected * (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
		       reliable * (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	case IBV_QPS_RTS:
		return IBV_QP_STATE | IBV_QP_SQ_PSN | reliable * (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
	default:
		return IBV_QP_STATE;
	}
}

static int move(struct ibv_qp *qp, enum ibv_qp_state state) { return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE); }

static void bring_up(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
	enum ibv_qp_state last = attr.qp_state;

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= last && attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		NEED(!ibv_modify_qp(qp, &attr, required(qp, attr.qp_state)));
	if (last > IBV_QPS_RTS)
		NEED(!move(qp, last));
}

static void connect_qps(struct ibv_qp_init_attr from, struct ibv_qp_init_attr to)
{
	a = new_qp(from);
	b = new_qp(to);
	bring_up(a, usual_attributes(IBV_QPS_RTS, b));
	bring_up(b, usual_attributes(IBV_QPS_RTS, a));
}

static void connect_pair(enum ibv_qp_type type) { connect_qps(usual_qp(type), usual_qp(type)); }

static void lone_qp(enum ibv_qp_type type, enum ibv_qp_state state)
{
	a = b = new_qp(usual_qp(type));
	bring_up(a, usual_attributes(state, a));
}

static struct ibv_qp_attr queried(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr made;
	struct ibv_qp_attr attr;

	NEED(!ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_CAP | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_SQ_PSN, &made));
	return attr;
}

static void say_state(struct ibv_qp *qp) { printf(" %s", state_names[queried(qp).qp_state]); }

static bool take(struct ibv_cq *cq, int milliseconds, struct ibv_wc *wc)
{
	while (ibv_poll_cq(cq, 1, wc) <= 0) {
		if (milliseconds-- == 0)
			return false;
		usleep(1000);
	}
	return true;
}

/* Prints the fields that are defined, and says whether there was a completion. */
static bool say_completion(struct ibv_qp *qp, int milliseconds)
{
	struct ibv_wc wc;

	if (!take(qp->send_cq, milliseconds, &wc)) {
		printf(" [none]");
		return false;
	}
	printf(" [%lu %s", (unsigned long)wc.wr_id, ibv_wc_status_str(wc.status));
	if (wc.status == IBV_WC_SUCCESS)
		printf(", opcode %d", wc.opcode);
	if (wc.status == IBV_WC_SUCCESS && (wc.opcode & IBV_WC_RECV || (wc.opcode >= IBV_WC_RDMA_READ && wc.opcode <= IBV_WC_FETCH_ADD)))
		printf(", %u bytes", wc.byte_len);
	if (wc.status == IBV_WC_SUCCESS && wc.opcode & IBV_WC_RECV)
		printf(", flags %#x", wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV | (qp->qp_type == IBV_QPT_UD ? IBV_WC_GRH : 0)));
	printf("]");
	return true;
}

static void say_events(void)
{
	struct ibv_async_event event;

	usleep(QUIET_MS * 1000);
	while (!ibv_get_async_event(context, &event)) {
		printf(" <%s>", ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
}

static struct ibv_sge entries[4];

static struct ibv_send_wr request(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_send_wr wr = {.wr_id = 1, .sg_list = entries, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};

	for (int i = 0; i < COUNT(entries); i++)
		entries[i] = (struct ibv_sge){(uintptr_t)memory, length, mr->lkey};
	if (a->qp_type == IBV_QPT_UD) {
		NEED(wr.wr.ud.ah = ibv_create_ah(pd, &self));
		wr.wr.ud.remote_qpn = b->qp_num;
		wr.wr.ud.remote_qkey = QKEY;
	} else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.remote_addr = (uintptr_t)target;
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = mr->rkey;
	} else {
		wr.wr.rdma.remote_addr = (uintptr_t)target;
		wr.wr.rdma.rkey = mr->rkey;
	}
	return wr;
}

static int post_on(struct ibv_qp *qp, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(qp, &wr, &bad);
}

static int post(struct ibv_send_wr wr) { return post_on(a, wr); }

static int receive_with(struct ibv_qp *qp, uint32_t length, uint32_t lkey, int count)
{
	struct ibv_sge into[4] = {{(uintptr_t)target, length, lkey}};
	struct ibv_recv_wr *bad, wr = {.wr_id = 2, .sg_list = into, .num_sge = count};

	return qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad);
}

static int receive(uint32_t length) { return receive_with(b, length, mr->lkey, 1); }

/* Posts a request, and prints all that it did at both ends. */
static void say_outcome(struct ibv_send_wr wr)
{
	int error = post(wr), written = 0;

	say_error(error);
	say_completion(a, error ? QUIET_MS : PATIENCE_MS);
	say_events();
	say_completion(b, QUIET_MS);
	say_state(a);
	say_state(b);
	for (int i = 0; i < SIZE; i++)
		written += target[i] != 0;
	printf(" %s", written ? "written" : "untouched");
}

static void transitions(void)
{
	static const enum ibv_qp_state states[] = {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR};

	for (int i = 0; i < COUNT(states); i++) {
		for (int j = 0; j < COUNT(states); j++) {
			CASE("%s to %s", state_names[states[i]], state_names[states[j]]) {
				lone_qp(IBV_QPT_RC, states[i]);
				struct ibv_qp_attr attr = usual_attributes(states[j], a);
				say_error(ibv_modify_qp(a, &attr, j > i ? required(a, states[j]) : IBV_QP_STATE));
				say_state(a);
			}
		}
	}
}

/* Changes the usual attributes or their mask, on the way to a state. */
#define MODIFY(name, type, state, change) CASE("modify with " name) { \
	lone_qp(IBV_QPT_##type, IBV_QPS_##state - 1); \
	struct ibv_qp_attr attr = usual_attributes(IBV_QPS_##state, a); \
	int mask = required(a, attr.qp_state); \
	change; \
	say_error(ibv_modify_qp(a, &attr, mask)); \
	say_state(a); \
}

static void attributes(void)
{
	MODIFY("no port", RC, INIT, mask &= ~IBV_QP_PORT);
	MODIFY("no Q_Key", UD, INIT, mask &= ~IBV_QP_QKEY);
	MODIFY("no MTU", RC, RTR, mask &= ~IBV_QP_PATH_MTU);
	MODIFY("no timeout", RC, RTS, mask &= ~IBV_QP_TIMEOUT);
	MODIFY("a Q_Key on RC", RC, INIT, mask |= IBV_QP_QKEY);
	MODIFY("rights on UD", UD, INIT, mask |= IBV_QP_ACCESS_FLAGS);
	MODIFY("a timeout on UC", UC, RTS, mask |= IBV_QP_TIMEOUT);
	MODIFY("new sizes", RC, INIT, mask |= IBV_QP_CAP);
	MODIFY("port 0", RC, INIT, attr.port_num = 0);
	MODIFY("port 2", RC, INIT, attr.port_num = 2);
	MODIFY("P_Key index 1", RC, INIT, attr.pkey_index = 1);
	MODIFY("an unknown right", RC, INIT, attr.qp_access_flags = 1 << 15);
	MODIFY("MTU code 0", RC, RTR, attr.path_mtu = 0);
	MODIFY("MTU code 6", RC, RTR, attr.path_mtu = 6);
	MODIFY("no GRH", RC, RTR, attr.ah_attr.is_global = 0);
	MODIFY("an empty GID index", RC, RTR, attr.ah_attr.grh.sgid_index = 200);
	MODIFY("a 25-bit QP number", RC, RTR, attr.dest_qp_num = 1 << 24);
	MODIFY("a 25-bit PSN", RC, RTS, attr.sq_psn = 1 << 24);
	MODIFY("RNR timer 32", RC, RTR, attr.min_rnr_timer = 32);
	MODIFY("timeout 32", RC, RTS, attr.timeout = 32);
	MODIFY("8 retries", RC, RTS, attr.retry_cnt = 8);
	MODIFY("8 RNR retries", RC, RTS, attr.rnr_retry = 8);
	MODIFY("too deep a responder", RC, RTR, attr.max_dest_rd_atomic = limits.max_qp_rd_atom + 1);
	MODIFY("too deep an initiator", RC, RTS, attr.max_rd_atomic = limits.max_qp_init_rd_atom + 1);
	CASE("READ depths round up") {
		a = new_qp(usual_qp(IBV_QPT_RC));
		struct ibv_qp_attr attr = usual_attributes(IBV_QPS_RTS, a);
		attr.max_rd_atomic = 3;
		attr.max_dest_rd_atomic = 5;
		bring_up(a, attr);
		printf(" %d %d", queried(a).max_rd_atomic, queried(a).max_dest_rd_atomic);
	}
}

#define CREATE_QP(name, change) CASE("QP with " name) { \
	struct ibv_qp_init_attr attr = usual_qp(IBV_QPT_RC); \
	change; \
	say_made(a = ibv_create_qp(pd, &attr)); \
	if (a) \
		printf(" %d %d %d %d %d", attr.cap.max_send_wr, attr.cap.max_recv_wr, attr.cap.max_send_sge, attr.cap.max_recv_sge, attr.cap.max_inline_data); \
}

static struct ibv_srq *new_srq(uint32_t depth, uint32_t sges) { return ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {depth, sges}}); }

static void creation(void)
{
	CREATE_QP("odd sizes", attr.cap = ((struct ibv_qp_cap){100, 64, 3, 5, 20}));
	CREATE_QP("no sizes", attr.cap = (struct ibv_qp_cap){0});
	CREATE_QP("much inline data", attr.cap.max_inline_data = 512);
	CREATE_QP("too much inline data", attr.cap.max_inline_data = 513);
	CREATE_QP("too many sends", attr.cap.max_send_wr = limits.max_qp_wr + 1);
	CREATE_QP("too many receives", attr.cap.max_recv_wr = limits.max_qp_wr + 1);
	CREATE_QP("too many send entries", attr.cap.max_send_sge = limits.max_sge + 1);
	CREATE_QP("too many receive entries", attr.cap.max_recv_sge = limits.max_sge + 1);
	CREATE_QP("type 0", attr.qp_type = 0);
	CREATE_QP("raw packets", attr.qp_type = IBV_QPT_RAW_PACKET);
	CASE("CQ of 0") say_made(ibv_create_cq(context, 0, NULL, NULL, 0));
	CASE("CQ of 100") printf(" %d", new_cq(100)->cqe);
	CASE("CQ too deep") say_made(ibv_create_cq(context, limits.max_cqe + 1, NULL, NULL, 0));
	CASE("CQ with a bad vector") say_made(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors));
	CASE("CQ resized to 0") say_error(ibv_resize_cq(new_cq(4), 0));
	CASE("CQ resized to 20") {
		struct ibv_cq *cq = new_cq(4);
		say_error(ibv_resize_cq(cq, 20));
		printf(" %d", cq->cqe);
	}
	CASE("SRQ of 0") say_made(new_srq(0, 1));
	CASE("SRQ too deep") say_made(new_srq(limits.max_srq_wr + 1, 1));
	CASE("SRQ with too many entries") say_made(new_srq(1, limits.max_srq_sge + 1));
	CASE("SRQ limit above its depth") say_error(ibv_modify_srq(new_srq(7, 1), &(struct ibv_srq_attr){.srq_limit = 8}, IBV_SRQ_LIMIT));
	CASE("SRQ resized") say_error(ibv_modify_srq(new_srq(7, 1), &(struct ibv_srq_attr){.max_wr = 20}, IBV_SRQ_MAX_WR));
	CASE("address without a GRH") say_made(ibv_create_ah(pd, &(struct ibv_ah_attr){.port_num = 1}));
	CASE("address on port 2") {
		self.port_num = 2;
		say_made(ibv_create_ah(pd, &self));
	}
	CASE("query port 2") say_error(ibv_query_port(context, 2, &(struct ibv_port_attr){0}));
	CASE("query an empty GID") say_error(ibv_query_gid_ex(context, 1, 200, &(struct ibv_gid_entry){0}, 0));
	CASE("query P_Key 1") say_error(ibv_query_pkey(context, 1, 1, &(uint16_t){0}) ? EINVAL : 0);
	CASE("thread domain") say_made(ibv_alloc_td(context, &(struct ibv_td_init_attr){0}));
	CASE("device memory") say_made(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){.length = 64}));
	CASE("XRC domain") say_made(ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT}));
}

static void *mapped(int protection) { return mmap(NULL, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void registration(void)
{
	static const struct {
		const char *name;
		int access;
	} flags[] = {
		{"no right", 0}, {"remote write alone", IBV_ACCESS_REMOTE_WRITE}, {"remote atomic alone", IBV_ACCESS_REMOTE_ATOMIC},
		{"remote read alone", IBV_ACCESS_REMOTE_READ}, {"zero-based", IBV_ACCESS_ZERO_BASED}, {"on demand", IBV_ACCESS_ON_DEMAND},
		{"huge pages", IBV_ACCESS_HUGETLB}, {"relaxed ordering", IBV_ACCESS_RELAXED_ORDERING}, {"an unknown flag", 1 << 15},
	};

	for (int i = 0; i < COUNT(flags); i++)
		CASE("region with %s", flags[i].name) say_made(ibv_reg_mr(pd, memory, SIZE, flags[i].access));
	CASE("region of no bytes") say_made(ibv_reg_mr(pd, memory, 0, ALL));
	CASE("region at null") say_made(ibv_reg_mr(pd, NULL, 4096, ALL));
	CASE("region that wraps") say_made(ibv_reg_mr(pd, memory, SIZE_MAX, ALL));
	CASE("region of read-only memory") say_made(ibv_reg_mr(pd, mapped(PROT_READ), 4096, 0));
	CASE("region that writes read-only memory") say_made(ibv_reg_mr(pd, mapped(PROT_READ), 4096, ALL));
	CASE("region of inaccessible memory") say_made(ibv_reg_mr(pd, mapped(PROT_NONE), 4096, 0));
	CASE("region registered again") say_error(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, pd, NULL, 0, ALL));
}

static void destruction(void)
{
	CASE("free a domain in use") say_error(ibv_dealloc_pd(pd));
	CASE("destroy a CQ in use") say_error(ibv_destroy_cq(new_qp(usual_qp(IBV_QPT_RC))->send_cq));
	CASE("destroy an SRQ in use") {
		struct ibv_qp_init_attr attr = usual_qp(IBV_QPT_RC);
		attr.srq = new_srq(7, 1);
		say_error(ibv_destroy_srq(new_qp(attr)->srq));
	}
	CASE("destroy a channel in use") {
		struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
		NEED(ibv_create_cq(context, 1, NULL, channel, 0));
		say_error(ibv_destroy_comp_channel(channel));
	}
	union ibv_gid group = {.raw = {0xff, 0x0e, [15] = 1}};
	CASE("attach RC to a group") say_error(ibv_attach_mcast(new_qp(usual_qp(IBV_QPT_RC)), &group, 0));
	CASE("detach from no group") say_error(ibv_detach_mcast(new_qp(usual_qp(IBV_QPT_UD)), &group, 0));
}

static void posting(void)
{
	for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_ERR; state++) {
		if (state == IBV_QPS_SQE)
			continue;
		CASE("send in %s", state_names[state]) {
			lone_qp(IBV_QPT_RC, state);
			say_error(post(request(IBV_WR_RDMA_WRITE, 8)));
			say_completion(a, state == IBV_QPS_RTS ? PATIENCE_MS : 4 * QUIET_MS);
		}
		CASE("receive in %s", state_names[state]) {
			lone_qp(IBV_QPT_RC, state);
			say_error(receive(8));
			say_completion(a, QUIET_MS);
		}
	}
	CASE("overfill the send queue") {
		lone_qp(IBV_QPT_RC, IBV_QPS_SQD);
		int count = 0, error = 0;
		while (count < 99 && !(error = post(request(IBV_WR_SEND, 8))))
			count++;
		printf(" %d", count);
		say_error(error);
	}
	CASE("overfill the receive queue") {
		lone_qp(IBV_QPT_RC, IBV_QPS_INIT);
		int count = 0, error = 0;
		while (count < 99 && !(error = receive(8)))
			count++;
		printf(" %d", count);
		say_error(error);
	}
	CASE("receive with too many entries") {
		lone_qp(IBV_QPT_RC, IBV_QPS_INIT);
		say_error(receive_with(a, 8, mr->lkey, 3));
	}
	CASE("ERR flushes receives") {
		lone_qp(IBV_QPT_RC, IBV_QPS_RTS);
		NEED(!receive(8) && !move(a, IBV_QPS_ERR));
		say_completion(a, PATIENCE_MS);
		say_events();
	}
	CASE("RESET drops receives") {
		lone_qp(IBV_QPT_RC, IBV_QPS_RTS);
		NEED(!receive(8) && !move(a, IBV_QPS_RESET));
		say_completion(a, QUIET_MS);
	}
	CASE("SQD holds a request until RTS") {
		lone_qp(IBV_QPT_RC, IBV_QPS_SQD);
		NEED(!post(request(IBV_WR_RDMA_WRITE, 8)));
		say_completion(a, QUIET_MS);
		say_error(move(a, IBV_QPS_RTS));
		say_completion(a, 10 * QUIET_MS);
	}
	CASE("an error flushes unsignalled requests") {
		connect_pair(IBV_QPT_RC);
		struct ibv_send_wr first = request(IBV_WR_RDMA_WRITE, 8), second = first;
		first.send_flags = second.send_flags = 0;
		first.wr.rdma.rkey ^= 0xff;
		first.next = &second;
		second.wr_id = 3;
		say_error(post(first));
		say_completion(a, PATIENCE_MS);
		say_completion(a, PATIENCE_MS);
	}
}

/* Changes a request, or its surroundings, when a receive of 2 KiB has been posted. */
#define TRANSFER(name, type, opcode, length, change) CASE("%s " name, type_names[IBV_QPT_##type]) { \
	connect_pair(IBV_QPT_##type); \
	NEED(!receive(2048)); \
	struct ibv_send_wr wr = request(IBV_WR_##opcode, length); \
	change; \
	say_outcome(wr); \
}

static struct ibv_mr *region(struct ibv_pd *domain, int access)
{
	struct ibv_mr *made = ibv_reg_mr(domain, memory, sizeof memory, access);

	NEED(made);
	return made;
}

static void allow(int access) { NEED(!ibv_modify_qp(b, &(struct ibv_qp_attr){.qp_access_flags = access}, IBV_QP_ACCESS_FLAGS)); }

/* Takes a QP through RESET, which drops its receives, and changes its attributes. */
#define RECONNECT(qp, peer, change) ({ \
	struct ibv_qp_attr attr = usual_attributes(IBV_QPS_RTS, peer); \
	change; \
	NEED(!move(qp, IBV_QPS_RESET)); \
	bring_up(qp, attr); \
})

static void reliable(void)
{
	TRANSFER("SEND", RC, SEND, 2048, );
	TRANSFER("SEND of no bytes", RC, SEND, 0, wr.num_sge = 0);
	TRANSFER("SEND with immediate", RC, SEND_WITH_IMM, 5, );
	TRANSFER("SEND longer than its receive", RC, SEND, 2049, );
	TRANSFER("SEND without a receive", RC, SEND, 8, RECONNECT(b, a, ));
	TRANSFER("SEND with a bad lkey", RC, SEND, 8, entries[0].lkey ^= 0xff);
	TRANSFER("SEND past its region", RC, SEND, 8, entries[0].addr += sizeof memory - 4);
	TRANSFER("SEND from another domain", RC, SEND, 8, entries[0].lkey = region(ibv_alloc_pd(context), ALL)->lkey);
	TRANSFER("SEND with too many entries", RC, SEND, 8, wr.num_sge = 3);
	TRANSFER("SEND inline with a bad lkey", RC, SEND, 8, (wr.send_flags |= IBV_SEND_INLINE, entries[0].lkey = 0));
	TRANSFER("SEND with too much inline", RC, SEND, 33, wr.send_flags |= IBV_SEND_INLINE);
	TRANSFER("SEND to a bad lkey", RC, SEND, 8, (RECONNECT(b, a, ), receive_with(b, 8, mr->lkey ^ 0xff, 1)));
	TRANSFER("SEND to a read-only region", RC, SEND, 8, (RECONNECT(b, a, ), receive_with(b, 8, region(pd, 0)->lkey, 1)));
	TRANSFER("SEND to a QP in ERR", RC, SEND, 8, move(b, IBV_QPS_ERR));
	TRANSFER("SEND to a QP in INIT", RC, SEND, 8, RECONNECT(b, a, attr.qp_state = IBV_QPS_INIT));
	TRANSFER("SEND with a later PSN", RC, SEND, 8, RECONNECT(a, b, attr.sq_psn = 100));
	TRANSFER("SEND that invalidates no key", RC, SEND_WITH_INV, 8, wr.invalidate_rkey = 0x7fff00);
	TRANSFER("WRITE", RC, RDMA_WRITE, 5000, );
	TRANSFER("WRITE with immediate", RC, RDMA_WRITE_WITH_IMM, 5000, );
	TRANSFER("WRITE with immediate and no receive", RC, RDMA_WRITE_WITH_IMM, 8, RECONNECT(b, a, ));
	TRANSFER("WRITE of no bytes with a bad rkey", RC, RDMA_WRITE, 0, wr.wr.rdma.rkey ^= 0xff);
	TRANSFER("WRITE with a bad rkey", RC, RDMA_WRITE, 8, wr.wr.rdma.rkey ^= 0xff);
	TRANSFER("WRITE past its region", RC, RDMA_WRITE, 2000, wr.wr.rdma.remote_addr += SIZE - 1999);
	TRANSFER("WRITE to another domain", RC, RDMA_WRITE, 8, wr.wr.rdma.rkey = region(ibv_alloc_pd(context), ALL)->rkey);
	TRANSFER("WRITE without the region's right", RC, RDMA_WRITE, 8, wr.wr.rdma.rkey = region(pd, IBV_ACCESS_REMOTE_READ)->rkey);
	TRANSFER("WRITE without the QP's right", RC, RDMA_WRITE, 8, allow(IBV_ACCESS_REMOTE_READ));
	TRANSFER("WRITE with a smaller MTU", RC, RDMA_WRITE, 2000, RECONNECT(a, b, attr.path_mtu = IBV_MTU_512));
	TRANSFER("READ", RC, RDMA_READ, 5000, );
	TRANSFER("READ of no bytes with a bad rkey", RC, RDMA_READ, 0, wr.wr.rdma.rkey ^= 0xff);
	TRANSFER("READ with a bad rkey", RC, RDMA_READ, 8, wr.wr.rdma.rkey ^= 0xff);
	TRANSFER("READ with a bad lkey", RC, RDMA_READ, 8, entries[0].lkey ^= 0xff);
	TRANSFER("READ into a read-only region", RC, RDMA_READ, 8, entries[0].lkey = region(pd, 0)->lkey);
	TRANSFER("READ without the region's right", RC, RDMA_READ, 8, wr.wr.rdma.rkey = region(pd, ALL & ~IBV_ACCESS_REMOTE_READ)->rkey);
	TRANSFER("READ without the QP's right", RC, RDMA_READ, 8, allow(IBV_ACCESS_REMOTE_WRITE));
	TRANSFER("READ with an initiator depth of 0", RC, RDMA_READ, 8, RECONNECT(a, b, attr.max_rd_atomic = 0));
	TRANSFER("READ without responder resources", RC, RDMA_READ, 8, RECONNECT(b, a, attr.max_dest_rd_atomic = 0));
	TRANSFER("fetch-and-add", RC, ATOMIC_FETCH_AND_ADD, 8, );
	TRANSFER("compare-and-swap that differs", RC, ATOMIC_CMP_AND_SWP, 8, wr.wr.atomic.swap = 7);
	TRANSFER("atomic that is misaligned", RC, ATOMIC_FETCH_AND_ADD, 8, wr.wr.atomic.remote_addr += 4);
	TRANSFER("atomic of 4 bytes", RC, ATOMIC_FETCH_AND_ADD, 4, );
	TRANSFER("atomic of 16 bytes", RC, ATOMIC_FETCH_AND_ADD, 16, );
	TRANSFER("atomic with a bad lkey", RC, ATOMIC_FETCH_AND_ADD, 8, entries[0].lkey ^= 0xff);
	TRANSFER("atomic with a bad rkey", RC, ATOMIC_FETCH_AND_ADD, 8, wr.wr.atomic.rkey ^= 0xff);
	TRANSFER("atomic without the QP's right", RC, ATOMIC_FETCH_AND_ADD, 8, allow(IBV_ACCESS_REMOTE_WRITE));
	TRANSFER("invalidate of no key", RC, LOCAL_INV, 0, wr.invalidate_rkey = 0x7fff00);
	TRANSFER("invalidate of a region", RC, LOCAL_INV, 0, wr.invalidate_rkey = mr->rkey);
}

static void unreliable(void)
{
	TRANSFER("SEND", UC, SEND, 2048, );
	TRANSFER("SEND without a receive", UC, SEND, 8, RECONNECT(b, a, ));
	TRANSFER("SEND longer than its receive", UC, SEND, 2049, );
	TRANSFER("SEND with a later PSN", UC, SEND, 8, RECONNECT(a, b, attr.sq_psn = 100));
	TRANSFER("SEND with a bad lkey", UC, SEND, 8, entries[0].lkey ^= 0xff);
	TRANSFER("WRITE with immediate", UC, RDMA_WRITE_WITH_IMM, 5000, );
	TRANSFER("WRITE with a bad rkey", UC, RDMA_WRITE, 8, wr.wr.rdma.rkey ^= 0xff);
	TRANSFER("READ", UC, RDMA_READ, 8, );
	TRANSFER("SEND", UD, SEND, 100, );
	TRANSFER("SEND of no bytes", UD, SEND, 0, wr.num_sge = 0);
	TRANSFER("SEND with immediate", UD, SEND_WITH_IMM, 100, );
	TRANSFER("SEND with a wrong Q_Key", UD, SEND, 8, wr.wr.ud.remote_qkey++);
	TRANSFER("SEND with the QP's own Q_Key", UD, SEND, 8, wr.wr.ud.remote_qkey = 1u << 31);
	TRANSFER("SEND to no QP", UD, SEND, 8, wr.wr.ud.remote_qpn ^= 0x4000);
	TRANSFER("SEND above the MTU", UD, SEND, 4097, );
	TRANSFER("SEND longer than its receive", UD, SEND, 100, (RECONNECT(b, a, ), receive(50)));
	TRANSFER("SEND with no room for the GRH", UD, SEND, 100, (RECONNECT(b, a, ), receive(139)));
	TRANSFER("SEND with a bad lkey", UD, SEND, 8, entries[0].lkey ^= 0xff);
}

static struct ibv_mw *bind_window(enum ibv_mw_type type, struct ibv_mr *over, int access, uint64_t length)
{
	struct ibv_mw_bind_info info = {over, (uintptr_t)target, length, access};
	struct ibv_mw *window = ibv_alloc_mw(pd, type);

	NEED(window);
	connect_pair(IBV_QPT_RC);
	if (type == IBV_MW_TYPE_1) {
		say_error(ibv_bind_mw(b, window, &(struct ibv_mw_bind){3, IBV_SEND_SIGNALED, info}));
	} else {
		struct ibv_send_wr wr = {.wr_id = 3, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
		wr.bind_mw.mw = window;
		wr.bind_mw.rkey = ibv_inc_rkey(window->rkey);
		wr.bind_mw.bind_info = info;
		say_error(post_on(b, wr));
		window->rkey = wr.bind_mw.rkey;
	}
	say_completion(b, 10 * QUIET_MS);
	return window;
}

static void write_through(struct ibv_mw *window, uint32_t length)
{
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, length);

	wr.wr.rdma.rkey = window->rkey;
	say_outcome(wr);
}

static void windows(void)
{
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		CASE("window %d", type) write_through(bind_window(type, mr, REMOTE, 64), 64);
		CASE("window %d overrun", type) write_through(bind_window(type, mr, REMOTE, 64), 65);
		CASE("window %d past its region", type) bind_window(type, mr, REMOTE, SIZE + 1);
		CASE("window %d without the right to bind", type) bind_window(type, region(pd, ALL), REMOTE, 64);
		CASE("window %d keeps its region", type) {
			bind_window(type, mr, REMOTE, 64);
			say_error(ibv_dereg_mr(mr));
		}
		CASE("window %d through another QP", type) {
			struct ibv_mw *window = bind_window(type, mr, REMOTE, 64);
			connect_pair(IBV_QPT_RC);
			write_through(window, 8);
		}
		CASE("window %d invalidated", type) {
			struct ibv_mw *window = bind_window(type, mr, REMOTE, 64);
			say_error(post_on(b, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED, .invalidate_rkey = window->rkey}));
			say_completion(b, PATIENCE_MS);
		}
	}
}

static void connect_to_srq(enum ibv_qp_type type)
{
	struct ibv_qp_init_attr attr = usual_qp(type);

	NEED(attr.srq = new_srq(7, 1));
	connect_qps(usual_qp(type), attr);
}

static void say_notified(bool solicited_only, int flags, bool arm_first)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_qp_init_attr attr = usual_qp(IBV_QPT_RC);
	struct ibv_wc wc;

	attr.recv_cq = ibv_create_cq(context, 7, NULL, channel, 0);
	connect_qps(usual_qp(IBV_QPT_RC), attr);
	struct ibv_send_wr wr = request(IBV_WR_SEND, 8);
	wr.send_flags |= flags;
	NEED(!arm_first || !ibv_req_notify_cq(attr.recv_cq, solicited_only));
	NEED(!receive(8) && !post(wr) && take(a->send_cq, PATIENCE_MS, &wc));
	usleep(QUIET_MS * 1000);
	NEED(arm_first || !ibv_req_notify_cq(attr.recv_cq, solicited_only));
	printf(" %s", poll(&(struct pollfd){channel->fd, POLLIN}, 1, QUIET_MS) ? "event" : "no event");
}

static void events(void)
{
	CASE("armed before a completion") say_notified(false, 0, true);
	CASE("armed after a completion") say_notified(false, 0, false);
	CASE("armed for solicited, and it is not") say_notified(true, 0, true);
	CASE("armed for solicited, and it is") say_notified(true, IBV_SEND_SOLICITED, true);
	CASE("CQ overrun") {
		struct ibv_qp_init_attr attr = usual_qp(IBV_QPT_RC);
		attr.send_cq = new_cq(1);
		connect_qps(attr, usual_qp(IBV_QPT_RC));
		NEED(!post(request(IBV_WR_RDMA_WRITE, 8)) && !post(request(IBV_WR_RDMA_WRITE, 8)));
		say_events();
		say_events();
		say_state(a);
	}
	CASE("SQD with an event") {
		lone_qp(IBV_QPT_RC, IBV_QPS_RTS);
		say_error(ibv_modify_qp(a, &(struct ibv_qp_attr){.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1}, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
		say_events();
	}
	CASE("SRQ limit reached") {
		connect_to_srq(IBV_QPT_RC);
		NEED(!receive(8) && !receive(8) && !ibv_modify_srq(b->srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
		say_outcome(request(IBV_WR_SEND, 8));
	}
	CASE("SRQ that is empty") {
		connect_to_srq(IBV_QPT_RC);
		say_outcome(request(IBV_WR_SEND, 8));
	}
	CASE("SRQ's QP goes to ERR") {
		connect_to_srq(IBV_QPT_RC);
		NEED(!receive(8) && !move(b, IBV_QPS_ERR));
		say_events();
		say_completion(b, QUIET_MS);
	}
	CASE("SRQ with too short a receive for a datagram") {
		connect_to_srq(IBV_QPT_UD);
		NEED(!receive(50));
		say_outcome(request(IBV_WR_SEND, 100));
	}
}

int main(int count, char **arguments)
{
	if (count > 1)
		chosen = arguments[1];
	transitions();
	attributes();
	creation();
	registration();
	destruction();
	posting();
	reliable();
	unreliable();
	windows();
	events();
	return 0;
}
