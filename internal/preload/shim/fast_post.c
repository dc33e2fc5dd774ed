/* The fast path's requester: it sends a request that fits one short record, and queues it to await its ACK. */
#include "fastpath.h"

/* How far ahead of its position the writer claims cache lines, so that a post doesn't wait for one. */
enum { CLAIM_AHEAD = 8 * SV_LINE };

static const uint8_t opcodes[] = {
	[IBV_WR_RDMA_WRITE] = WRITE_ONLY,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = WRITE_ONLY_IMMEDIATE,
	[IBV_WR_SEND] = SEND_ONLY,
	[IBV_WR_SEND_WITH_IMM] = SEND_ONLY_IMMEDIATE,
};

static bool is_send_or_write(const struct ibv_send_wr *wr) { return wr->opcode < COUNT(opcodes); }
static int64_t send_room(const struct sv_send_queue *sq) { return sq->sizes.send_depth - (sq->tail - sq->head); }
static uint32_t tail_slot(const struct sv_send_queue *sq) { return send_slot(sq, sq->tail); }
static size_t padding(size_t length) { return -length & 3; }

static void claim_line(const void *line)
{
#ifdef __x86_64__
	__asm__("prefetchw %0" : : "m"(*(const char *)line)); /* The builtin would need a compiler flag for this. */
#else
	__builtin_prefetch(line, 1);
#endif
}

/* The compiler would make a string instruction of a memcpy that it knows to be short, and that is slow to start. */
static void copy_short(void *to, const void *from, size_t length)
{
	__asm__("" : "+r"(length));
	memcpy(to, from, length);
}

/* Returns the request's length, or -1 if the engine must see it. */
static int64_t measure(const struct sv_queue_pair *qp, const struct ibv_send_wr *wr)
{
	const struct sv_send_queue *sq = qp->sq;
	int64_t length = 0;

	if (!is_send_or_write(wr) || wr->num_sge < 0 || wr->num_sge > sq->sizes.send_sges || (wr->num_sge && !wr->sg_list))
		return -1;
	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	if (length > SV_SHORT_PAYLOAD || length > qp->max_length || (wr->send_flags & IBV_SEND_INLINE && length > sq->sizes.inline_))
		return -1;
	return length;
}

/* Keeps the scatter list and any inline data in the free slot, since the engine may have to resend them. */
static bool gather(const struct sv_nic *nic, const struct sv_queue_pair *qp, const struct ibv_send_wr *wr, uint8_t *payload, size_t length)
{
	const struct sv_send_queue *sq = qp->sq;
	struct sv_sge *kept = sq->sges.at + tail_slot(sq) * sq->sizes.send_sges;
	bool is_inline = wr->send_flags & IBV_SEND_INLINE;
	uint8_t *start = is_inline ? sq->inline_.at + tail_slot(sq) * sq->sizes.inline_ : payload;
	size_t gathered = 0;

	for (int i = 0; i < wr->num_sge; i++) {
		kept[i] = (struct sv_sge){wr->sg_list[i].addr, wr->sg_list[i].length, wr->sg_list[i].lkey};
		if (!kept[i].length)
			continue;
		const void *memory = is_inline ? (void *)kept[i].address : look_up_mr(nic, qp, kept[i], 0);
		if (!memory || kept[i].length > length - gathered || !sv_dma_place(start + gathered, memory, kept[i].length))
			return false;
		gathered += kept[i].length;
	}
	if (is_inline)
		copy_short(payload, start, length);
	return true;
}

static void write_headers(const struct sv_queue_pair *qp, const struct ibv_send_wr *wr, uint8_t *packet, uint32_t length)
{
	bool solicits = wr->send_flags & IBV_SEND_SOLICITED && wr->opcode != IBV_WR_RDMA_WRITE;
	bool signals = wr->send_flags & IBV_SEND_SIGNALED || qp->signal_all;
	uint32_t psn_flags = qp->mtu_code | (signals ? BTH_ACK_REQUEST : 0);
	struct bth bth = {
		.opcode = opcodes[wr->opcode],
		.flags = BTH_MIGRATED | padding(length) << 4 | (solicits ? BTH_SOLICITED : 0),
		.pkey = DEFAULT_PKEY,
		.qp = htobe32(qp->peer_number),
		.psn = htobe32(psn_flags << 24 | (qp->req->next & LOW_24_BITS)),
	};

	memcpy(packet, &bth, sizeof bth);
	packet += sizeof bth;
	if (is_write(bth.opcode)) {
		struct reth reth = {htobe64(wr->wr.rdma.remote_addr), htobe32(wr->wr.rdma.rkey), htobe32(length)};
		memcpy(packet, &reth, sizeof reth);
		packet += sizeof reth;
	}
	if (has_immediate(bth.opcode))
		memcpy(packet, &wr->imm_data, sizeof wr->imm_data);
}

static void queue_sent(struct sv_queue_pair *qp, const struct ibv_send_wr *wr, int64_t length)
{
	struct sv_send_queue *sq = qp->sq;
	struct sv_requester *req = qp->req;
	struct sv_send_entry *entry = &sq->entries.at[tail_slot(sq)];
	struct sv_work_request *request = &entry->work_request;

	/* The other fields of the request mean nothing to a SEND or a WRITE. */
	request->id = wr->wr_id;
	request->op = wr->opcode;
	request->flags = wr->send_flags & (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE);
	request->immediate = be32toh(wr->imm_data);
	request->address = wr->wr.rdma.remote_addr;
	request->key = wr->wr.rdma.rkey;
	entry->length = length;
	entry->sges = wr->num_sge;
	entry->from_offload = false;
	entry->canceled = false;
	entry->status = 0;
	entry->lent = false;
	entry->first = req->next;
	entry->end = req->next + 1;
	entry->cost_before = req->assigned_cost;

	sq->tail++;
	sq->next = sq->tail;
	sq->started = sq->tail;
	req->next++;
	req->highest = req->next;
	req->assigned = req->next;
	req->assigned_cost += length + SV_PACKET_OVERHEAD;
}

static bool send_request(struct sv_nic *nic, struct sv_queue_pair *qp, const struct ibv_send_wr *wr)
{
	struct sv_writer *writer = qp->writer;
	int64_t length = measure(qp, wr);

	if (length < 0 || !send_room(qp->sq) || qp->req->next - qp->req->unacked >= SV_MAX_UNACKED)
		return false;
	size_t headers = header_length(opcodes[wr->opcode]), padded = length + padding(length);
	if (!has_room(writer, record_size(headers + padded) + SV_RING_RESERVE))
		return false;

	/* The reader spins on the record's first line, so the packet is built elsewhere and stored there at once. */
	uint8_t packet[sizeof(struct sv_record)];
	if (!gather(nic, qp, wr, packet + headers, length))
		return false;
	memset(packet + headers + length, 0, sizeof(uint32_t));
	write_headers(qp, wr, packet, length);
	copy_short(record_at(&writer->ring, writer->position)->body, packet, headers + padded);

	bool carries_ack = nic->ack_holder == qp->number;
	publish(nic, qp, headers, padded, carries_ack ? SV_CARRIES_ACK | (uint64_t)last_executed_psn(qp) << 40 : 0);
	if (carries_ack)
		withdraw_held_ack(nic, qp);
	queue_sent(qp, wr, length);
	claim_line(record_at(&writer->ring, writer->position + CLAIM_AHEAD));
	return true;
}

/* Returns the QP with its shard locked, or null. */
static struct sv_queue_pair *begin_posting(struct sv_qp *c)
{
	struct sv_shard *shard = c->shard;

	if (!shard || !shard->nic->qps[c->ex.qp_base.qp_num % SV_SHARED_QPS] || !lock_shard(shard))
		return NULL;
	struct sv_queue_pair *qp = shard->may_post ? use_qp(shard->nic, c->ex.qp_base.qp_num) : NULL;
	if (qp && qp->may_send)
		return qp;
	unlock_shard(shard);
	return NULL;
}

static void end_posting(struct sv_shard *shard, struct sv_queue_pair *qp, bool sent)
{
	if (sent) {
		shard->worked = true;
		wake_reader(qp->writer);
	}
	unlock_shard(shard);
}

struct ibv_send_wr *sv_fast_post(struct sv_qp *c, struct ibv_send_wr *list)
{
	struct sv_queue_pair *qp = begin_posting(c);
	struct ibv_send_wr *rest = list;

	if (!qp)
		return list;
	while (rest && send_request(c->shard->nic, qp, rest))
		rest = rest->next;
	end_posting(c->shard, qp, rest != list);
	return rest;
}

/* A batch is posted whole or not at all. The builder has checked each request's sizes. */
static bool will_be_accepted(const struct sv_queue_pair *qp, const struct sv_builder *builder)
{
	for (uint32_t i = 0; i < builder->count; i++)
		if (!is_send_or_write(&builder->requests[i]))
			return false;
	return builder->count <= send_room(qp->sq);
}

uint32_t sv_fast_post_built(struct sv_qp *c)
{
	struct sv_queue_pair *qp = begin_posting(c);
	uint32_t posted = 0;

	if (!qp)
		return 0;
	if (will_be_accepted(qp, &c->builder))
		while (posted < c->builder.count && send_request(c->shard->nic, qp, &c->builder.requests[posted]))
			posted++;
	end_posting(c->shard, qp, posted > 0);
	return posted;
}
