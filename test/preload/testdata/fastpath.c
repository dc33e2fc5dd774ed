/* The fast path in C: a random script whose transcript must not depend on it, and what it must survive. */
#include "rig.h"

#include <inttypes.h>

enum {
	QPS = 4, /* Each even one is connected to the next. */
	ROUNDS = 1500,
	MAX_BATCH = 12,
	MAX_SGES = 3,
	MAX_INLINE = 200,
	SLOT = 4096,
	/* A wr_id has these bits above the index in its batch. */
	IS_RECEIVE = 1 << 8,
	IS_LAST = 1 << 9,
};

/* A QP's memory. Only its peer's requests change target, and only its own change received and fetched. */
struct areas {
	char source[SLOT], target[SLOT];
	char inline_data[MAX_BATCH][SLOT], received[MAX_BATCH][SLOT], fetched[MAX_BATCH][SLOT];
};

struct end {
	struct ibv_qp *qp;
	struct ibv_qp_ex *builder;
	struct areas *memory;
	/* Hashes of each queue's completions, and how many are still to come. */
	uint64_t sends, receives;
	int sends_due, receives_due;
	struct ibv_recv_wr receive[MAX_BATCH];
	struct ibv_sge receive_sges[MAX_BATCH][2];
	int planned_receives, late_receives;
};

enum mistake { NONE, BAD_LKEY, BAD_RKEY, OVERRUN, NO_RIGHT, OTHER_DOMAIN, SHORT_RECEIVE, SOURCE_FAULTS, TARGET_FAULTS, UNMAPPED, MISTAKES };

static struct end ends[QPS];
static struct ibv_cq *queues[2];
static struct ibv_comp_channel *channel;
static struct ibv_mr *all, *read_only, *foreign, *faulting, *unmapped;
static uint64_t state;

static uint32_t below(uint32_t limit)
{
	state = state * 6364136223846793005u + 1442695040888963407u;
	return (state >> 33) % limit;
}

static uint64_t hash(uint64_t so_far, const void *data, size_t length)
{
	for (const unsigned char *byte = data; length--; byte++)
		so_far = (so_far ^ *byte) * 1099511628211u;
	return so_far;
}

static struct end *peer_of(struct end *end) { return &ends[(end - ends) ^ 1]; }
static struct ibv_sge in_all(char *memory, uint32_t length) { return (struct ibv_sge){(uintptr_t)memory, length, all->lkey}; }

static void note(struct ibv_wc *wc)
{
	struct end *end = ends;

	while (end->qp->qp_num != wc->qp_num)
		end++;
	uint64_t facts[] = {wc->wr_id, wc->status, 0, 0, 0, 0, 0};
	if (!wc->status) {
		facts[2] = wc->opcode;
		facts[3] = wc->byte_len;
		facts[4] = wc->wc_flags;
		facts[5] = wc->wc_flags & IBV_WC_WITH_IMM ? wc->imm_data : 0;
		facts[6] = wc->src_qp == peer_of(end)->qp->qp_num;
	}
	if (wc->wr_id & IS_RECEIVE) {
		end->receives = hash(end->receives, facts, sizeof facts);
		end->receives_due--;
	} else {
		end->sends = hash(end->sends, facts, sizeof facts);
		end->sends_due -= !!(wc->wr_id & IS_LAST);
	}
}

/* How often this is called depends on timing, so it draws no random number. */
static void poll_both(void)
{
	static unsigned turn;
	struct ibv_wc wc[4];

	for (int q = 0; q < 2; q++) {
		int count = ibv_poll_cq(queues[q], 1 + turn++ % 3, wc);
		CHECK(count >= 0);
		for (int i = 0; i < count; i++)
			note(&wc[i]);
	}
}

static void plan_receive(struct end *end, uint32_t length, enum mistake mistake, bool is_late)
{
	int index = end->planned_receives++;
	struct ibv_sge *sges = end->receive_sges[index];
	char *memory = end->memory->received[index] + below(9);
	uint32_t room = mistake == SHORT_RECEIVE ? length - 1 : length + below(2), first = below(4) ? room : below(room + 1);
	struct ibv_recv_wr *bad, *wr = &end->receive[index];

	end->receives_due++;
	sges[0] = in_all(memory, first);
	sges[1] = in_all(memory + first + 8, room - first);
	if (mistake == TARGET_FAULTS)
		sges[0] = part_of(faulting, 0, room);
	if (mistake == NO_RIGHT)
		sges[0] = part_of(read_only, 0, room);
	*wr = (struct ibv_recv_wr){.wr_id = IS_RECEIVE | index, .sg_list = sges, .num_sge = first == room ? 1 : 2};
	if (is_late || end->late_receives)
		end->late_receives++;
	else
		CHECK(!ibv_post_recv(end->qp, wr, &bad));
}

static void post_late_receives(struct end *end)
{
	struct ibv_recv_wr *bad;

	for (int i = 0; end->late_receives && i < 20; i++)
		poll_both(); /* The message meets an RNR NAK meanwhile. */
	for (; end->late_receives; end->late_receives--)
		CHECK(!ibv_post_recv(end->qp, &end->receive[end->planned_receives - end->late_receives], &bad));
	end->planned_receives = 0;
}

static void aim_at(struct ibv_send_wr *wr, struct ibv_mr *mr, size_t offset)
{
	wr->wr.rdma.remote_addr = (uintptr_t)mr->addr + offset;
	wr->wr.rdma.rkey = mr->rkey;
}

static void make_mistake(struct ibv_send_wr *wr, enum mistake mistake, uint32_t length)
{
	if (mistake == BAD_LKEY || mistake == SOURCE_FAULTS) {
		wr->send_flags &= ~IBV_SEND_INLINE;
		wr->num_sge = 1;
		wr->sg_list[0] = part_of(mistake == BAD_LKEY ? foreign : faulting, 0, length);
	}
	wr->wr.rdma.rkey += mistake == BAD_RKEY;
	if (mistake == OVERRUN)
		aim_at(wr, all, all->length - length + 1);
	if (mistake == NO_RIGHT || mistake == OTHER_DOMAIN)
		aim_at(wr, mistake == NO_RIGHT ? read_only : foreign, 0);
	if (mistake == TARGET_FAULTS || mistake == UNMAPPED)
		aim_at(wr, mistake == UNMAPPED ? unmapped : faulting, 0);
}

static void plan_request(struct end *end, struct ibv_send_wr *wr, int index, enum mistake mistake)
{
	static const uint32_t lengths[] = {0, 1, 3, 7, 8, 8, 8, 16, 21, 36, 48, 64, 100, 199, 255, 256, 256, 257, 1500};
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM};
	struct end *peer = peer_of(end);
	uint32_t length = lengths[below(sizeof lengths / sizeof *lengths)] ?: mistake != NONE;

	wr->wr_id = index;
	wr->opcode = opcodes[below(mistake == SHORT_RECEIVE ? 2 : 4)];
	wr->send_flags = below(8) | (length <= MAX_INLINE && below(2) ? IBV_SEND_INLINE : 0);
	wr->imm_data = below(1 << 30);
	wr->num_sge = length ? 1 + below(MAX_SGES) : below(2);
	aim_at(wr, all, peer->memory->target + below(SLOT - length) - (char *)all->addr);
	char *from = end->memory->source + below(SLOT / 4);
	if (wr->send_flags & IBV_SEND_INLINE)
		from = memcpy(end->memory->inline_data[index], from, 2 * MAX_INLINE);
	for (uint32_t i = 0, left = length; i < wr->num_sge; i++) {
		wr->sg_list[i] = in_all(from + 5 * i, i + 1 == wr->num_sge ? left : below(left + 1));
		left -= wr->sg_list[i].length;
	}
	if (mistake == NONE && !below(30)) {
		wr->opcode = IBV_WR_RDMA_READ;
		wr->send_flags &= ~IBV_SEND_INLINE;
		wr->num_sge = 1;
		wr->sg_list[0] = in_all(end->memory->fetched[index], length);
		aim_at(wr, all, peer->memory->source - (char *)all->addr);
	}
	make_mistake(wr, mistake, length);
	if (wr->opcode != IBV_WR_RDMA_WRITE && wr->opcode != IBV_WR_RDMA_READ)
		plan_receive(peer, length, mistake, !below(200));
}

static void build(struct ibv_qp_ex *qp, struct ibv_send_wr *wr)
{
	struct ibv_data_buf parts[MAX_SGES];

	qp->wr_id = wr->wr_id;
	qp->wr_flags = wr->send_flags;
	switch (wr->opcode) {
	case IBV_WR_SEND: ibv_wr_send(qp); break;
	case IBV_WR_SEND_WITH_IMM: ibv_wr_send_imm(qp, wr->imm_data); break;
	case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr); break;
	case IBV_WR_RDMA_READ: ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr); break;
	default: ibv_wr_rdma_write_imm(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
	}
	for (int i = 0; i < wr->num_sge; i++)
		parts[i] = (struct ibv_data_buf){(void *)wr->sg_list[i].addr, wr->sg_list[i].length};
	if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data_list(qp, wr->num_sge, parts);
	else
		ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
}

/* Posts a list through either API, and then spoils the inline data, as a program may. */
static void post_list(struct end *end, struct ibv_send_wr *list, int count)
{
	struct ibv_send_wr *bad;

	for (int i = 0; i < count; i++)
		list[i].next = i + 1 < count ? &list[i + 1] : NULL;
	if (below(2)) {
		CHECK(!ibv_post_send(end->qp, list, &bad));
	} else {
		ibv_wr_start(end->builder);
		for (int i = 0; i < count; i++)
			build(end->builder, &list[i]);
		CHECK(!ibv_wr_complete(end->builder));
	}
	for (int i = 0; i < count; i++)
		memset(end->memory->inline_data[list[i].wr_id & 0xff], 0, 2 * MAX_INLINE);
}

static void post_batch(struct end *end, enum mistake mistake)
{
	struct ibv_send_wr requests[MAX_BATCH] = {0};
	struct ibv_sge sges[MAX_BATCH][MAX_SGES];
	int count = 1 + below(below(2) ? 2 : MAX_BATCH), wrong = below(count);

	for (int i = 0; i < count; i++) {
		requests[i].sg_list = sges[i];
		plan_request(end, &requests[i], i, i == wrong ? mistake : NONE);
	}
	requests[count - 1].wr_id |= IS_LAST;
	requests[count - 1].send_flags |= IBV_SEND_SIGNALED;
	end->sends_due = 1;
	for (int first = 0, length; first < count; first += length) {
		length = 1 + below(count - first);
		post_list(end, requests + first, length);
	}
}

/* Requests that the call itself refuses. */
static void post_refused(struct end *end)
{
	struct ibv_sge sges[MAX_SGES + 1] = {in_all(end->memory->source, 8)};
	struct ibv_send_wr *bad, wr = {.sg_list = sges, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};

	switch (below(3)) {
	case 0: wr.num_sge = MAX_SGES + 1; break;
	case 1: sges[0].length = 256; break;
	default: sges[0].addr = (uintptr_t)faulting->addr;
	}
	printf("refused with %d\n", ibv_post_send(end->qp, &wr, &bad));
}

static void reconnect(struct end *end)
{
	set_state(end->qp, IBV_QPS_RESET);
	set_state(peer_of(end)->qp, IBV_QPS_RESET);
	connect_qp(end->qp, peer_of(end)->qp->qp_num);
	connect_qp(peer_of(end)->qp, end->qp->qp_num);
}

static void await(int *due)
{
	for (double deadline = seconds() + 30; *due; poll_both())
		CHECK(seconds() < deadline);
}

static void count_events(void)
{
	struct ibv_cq *cq;
	void *context;

	while (!ibv_get_cq_event(channel, &cq, &context)) {
		printf("event\n");
		ibv_ack_cq_events(cq, 1);
	}
}

static void play_round(void)
{
	/* A mistake flushes both QPs at a moment that timing decides, so its round has no other traffic. */
	enum mistake mistake = below(25) ? NONE : 1 + below(MISTAKES - 1);
	struct end *first = &ends[below(QPS)];

	if (!below(20))
		CHECK(!ibv_req_notify_cq(queues[below(2)], below(2)));
	if (!below(20))
		post_refused(first);
	for (struct end *end = ends; end < ends + QPS; end++)
		if (end == first || (mistake == NONE && !below(3)))
			post_batch(end, mistake);
	for (int i = 0; i < QPS; i++)
		post_late_receives(&ends[i]);
	for (int i = 0; i < QPS; i++)
		await(&ends[i].sends_due);
	if (mistake != NONE)
		set_state(peer_of(first)->qp, IBV_QPS_ERR);
	for (int i = 0; i < QPS; i++)
		await(&ends[i].receives_due);
	if (mistake != NONE)
		reconnect(first);
	count_events();
}

static void open_ends(void)
{
	struct ibv_pd *pd = new_pd();
	size_t size = QPS * sizeof(struct areas);
	struct areas *memory = (struct areas *)map_pages(size / getpagesize() + 1);

	all = register_memory(pd, memory, size);
	CHECK(read_only = ibv_reg_mr(pd, map_pages(1), SLOT, IBV_ACCESS_REMOTE_READ));
	foreign = register_memory(ibv_alloc_pd(pd->context), map_pages(1), SLOT);
	faulting = register_memory(pd, map_pages(1), SLOT);
	CHECK(!mprotect(faulting->addr, SLOT, PROT_NONE));
	unmapped = register_memory(pd, map_pages(1), SLOT);
	CHECK(mmap(unmapped->addr, SLOT, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == unmapped->addr);
	CHECK(channel = ibv_create_comp_channel(pd->context));
	CHECK(!fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	for (int q = 0; q < 2; q++)
		CHECK(queues[q] = ibv_create_cq(pd->context, 2 * QPS * MAX_BATCH + 1, NULL, channel, 0));
	for (int i = 0; i < QPS; i++) {
		struct ibv_qp_init_attr_ex attr = {
			.send_cq = queues[i / 3], .recv_cq = queues[i % 2], .qp_type = IBV_QPT_RC, .sq_sig_all = i == 2, .pd = pd,
			.cap = {MAX_BATCH, MAX_BATCH, MAX_SGES, 2, MAX_INLINE}, .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
			.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
					  IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ,
		};
		CHECK(ends[i].qp = ibv_create_qp_ex(pd->context, &attr));
		ends[i].builder = ibv_qp_to_qp_ex(ends[i].qp);
		ends[i].memory = &memory[i];
		for (int byte = 0; byte < SLOT; byte++)
			memory[i].source[byte] = below(256);
	}
	for (int i = 0; i < QPS; i += 2)
		reconnect(&ends[i]);
}

/* The argument is the seed. */
CASE(transcript)
{
	state = atoi(argument);
	open_ends();
	for (int round = 0; round < ROUNDS; round++) {
		play_round();
		printf("round %d:", round);
		for (struct end *end = ends; end < ends + QPS; end++)
			printf(" %016" PRIx64 " %016" PRIx64, end->sends, end->receives);
		printf("\n");
		if (round % 50 == 49)
			printf("memory %016" PRIx64 "\n", hash(0, all->addr, all->length));
	}
	printf("memory in place of a region %016" PRIx64 "\n", hash(0, unmapped->addr, SLOT));
}

/* Exchanges messages for long enough that both sides are on the fast path. The child gets the last one. */
static void play_ping_pong(struct ibv_qp *qp, struct ibv_mr *mr, bool is_child)
{
	enum { MESSAGES = 20000 };

	for (int i = 0; i <= MESSAGES; i++) {
		if (i % 2 == is_child) {
			post_request(qp, IBV_WR_SEND, part_of(mr, 0, 8), NULL, 0);
			if (i == MESSAGES)
				return;
			continue;
		}
		while (next_completion(qp->send_cq).opcode != IBV_WC_RECV)
			continue;
		if (i < MESSAGES)
			post_receive(qp, part_of(mr, 8, 8));
	}
}

static pid_t fork_and_play(struct ibv_qp **qp, struct ibv_mr **mr)
{
	int socket;
	pid_t child = fork_with_socket(&socket);
	struct ibv_pd *pd = new_pd();

	*qp = qp_to_peer(pd, socket);
	*mr = register_memory(pd, map_pages(1), 16);
	post_receive(*qp, part_of(*mr, 8, 8));
	exchange(socket, 0);
	play_ping_pong(*qp, *mr, !child);
	return child;
}

/* The argument says whether the receiver is killed or stopped, straight after its last poll. */
CASE(held_ack_outlives_its_holder)
{
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	pid_t child = fork_and_play(&qp, &mr);

	if (!child)
		raise(strcmp(argument, "killed") ? SIGSTOP : SIGKILL);
	struct ibv_wc wc = next_completion(qp->send_cq);
	CHECK(wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_SEND);
	kill(child, SIGKILL);
	CHECK(status_of(child) == 128 + SIGKILL);
}

/* The fast path starts no timer itself. */
CASE(a_dead_peer_still_times_out)
{
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	pid_t child = fork_and_play(&qp, &mr);

	if (!child)
		_exit(ibv_destroy_qp(qp) || pause());
	succeeds(qp->send_cq);
	post_request(qp, IBV_WR_SEND, part_of(mr, 0, 8), NULL, 0);
	CHECK(next_completion(qp->send_cq).status == IBV_WC_RETRY_EXC_ERR);
	kill(child, SIGKILL);
}
