/* The fast path's responder and completer: what one record of a ring does to a QP. */
#include "fastpath.h"

enum {
	/* An ACK that covers this many messages is sent, so that a stream's requester never runs dry. */
	MAX_HELD_MESSAGES = 16,
	ECN_CONGESTED = 3,
};

/* A short record. The headers are a private copy, so that the peer can't change them once they are checked. */
struct packet {
	struct bth bth;
	uint8_t extensions[sizeof(struct reth) + sizeof(uint32_t)];
	size_t header_length;
	const uint8_t *payload;
	uint32_t length;
};

/* An armed CQ's completion is left to the engine, which raises the event. */
static bool takes_completion(const struct sv_completion_queue *cq) { return !cq->armed && !cq->overflowed && cq->count < cq->ring.length; }

static void complete(struct sv_completion_queue *cq, struct sv_completion_entry completion)
{
	size_t tail = cq->head + cq->count;

	cq->ring.at[tail < cq->ring.length ? tail : tail - cq->ring.length] = completion;
	cq->since_event++;
	__atomic_store_n(&cq->count, cq->count + 1, __ATOMIC_RELAXED);
}

static bool retire_oldest(struct sv_queue_pair *qp, int64_t through)
{
	struct sv_send_queue *sq = qp->sq;
	const struct sv_send_entry *entry = &sq->entries.at[send_slot(sq, sq->head)];
	const struct sv_work_request *request = &entry->work_request;

	if (entry->end > through)
		return false;
	if (qp->signal_all || request->flags & IBV_SEND_SIGNALED) {
		if (!takes_completion(qp->send_cq))
			return false;
		uint8_t kind = request->op >= IBV_WR_SEND ? IBV_WC_SEND : IBV_WC_RDMA_WRITE;
		complete(qp->send_cq, (struct sv_completion_entry){.id = request->id, .length = entry->length, .qp = qp->number, .kind = kind});
	}
	qp->req->unacked = entry->end;
	qp->req->acked_cost = entry->cost_before + entry->length + (entry->end - entry->first) * SV_PACKET_OVERHEAD;
	qp->acknowledged = true;
	sq->head++;
	return true;
}

/* Says that each request which an ACK covers is a SEND or a WRITE, and that no local operation follows, which the ACK would complete too. */
static bool covers_only_data(const struct sv_send_queue *sq, int64_t through)
{
	for (uint32_t index = sq->head; index != sq->tail; index++) {
		const struct sv_send_entry *entry = &sq->entries.at[send_slot(sq, index)];
		if (entry->end > through)
			return true;
		if (entry->work_request.op > IBV_WR_SEND_WITH_IMM || entry->status || entry->canceled)
			return false;
	}
	return true;
}

/* If this stops part way, the engine goes on from there with the same ACK. */
static bool acknowledge(struct sv_queue_pair *qp, uint32_t psn)
{
	struct sv_requester *req = qp->req;
	int32_t ahead = (int32_t)((psn - (uint32_t)req->unacked) << 8) >> 8;
	int64_t through = req->unacked + ahead + 1;

	if (!qp->may_send || through > req->highest || !covers_only_data(qp->sq, through))
		return false;
	while (req->unacked < through)
		if (!retire_oldest(qp, through))
			return false;
	return true;
}

bool sv_fast_send_held_ack(struct sv_nic *nic)
{
	struct sv_queue_pair *qp = nic->qps[nic->ack_holder % SV_SHARED_QPS];
	struct sv_writer *writer = qp->writer;
	struct {
		struct bth bth;
		uint32_t aeth;
	} ack = {
		{ACKNOWLEDGE, BTH_MIGRATED, DEFAULT_PKEY, htobe32(qp->peer_number), htobe32(last_executed_psn(qp))},
		htobe32(SYNDROME_ACK << 24 | (qp->resp->msn & LOW_24_BITS)),
	};

	if (__atomic_load_n(&writer->ring.control->held_ack, __ATOMIC_RELAXED)) { /* or else the peer has taken it */
		if (!has_room(writer, record_size(sizeof ack)))
			return false;
		memcpy(record_at(&writer->ring, writer->position)->body, &ack, sizeof ack);
		publish(nic, qp, sizeof ack, 0, 0);
	}
	withdraw_held_ack(nic, qp);
	wake_reader(writer);
	return true;
}

static void hold_ack(struct sv_nic *nic, struct sv_queue_pair *qp)
{
	nic->held_messages = nic->ack_holder ? nic->held_messages + 1 : 1;
	nic->ack_holder = qp->number;
	__atomic_store_n(&qp->writer->ring.control->held_ack, (uint64_t)qp->peer_number << 32 | last_executed_psn(qp), __ATOMIC_RELEASE);
	if (nic->held_messages < MAX_HELD_MESSAGES || !sv_fast_send_held_ack(nic))
		wake_reader(qp->writer);
}

static const struct sv_receive *oldest_receive(const struct sv_queue_pair *qp)
{
	const struct sv_receives *ring = qp->receives;

	if (!qp->may_receive || !takes_completion(qp->receive_cq) || ring->head == __atomic_load_n(&ring->tail, __ATOMIC_ACQUIRE))
		return NULL;
	return (const struct sv_receive *)(ring->slots + (size_t)(ring->head & ring->mask) * ring->stride);
}

static bool place(const struct sv_nic *nic, const struct sv_queue_pair *qp, const struct packet *packet, struct sv_sge range, uint32_t need)
{
	void *memory = look_up_mr(nic, qp, range, need);

	return memory && sv_dma_place(memory, packet->payload, packet->length);
}

static bool place_send(const struct sv_nic *nic, const struct sv_queue_pair *qp, const struct packet *packet, const struct sv_receive *receive)
{
	const struct ibv_sge *first = (const struct ibv_sge *)(receive + 1);

	if (!packet->length)
		return true;
	if (!receive->num_sge || first->length < packet->length)
		return false;
	return place(nic, qp, packet, (struct sv_sge){first->addr, packet->length, first->lkey}, SV_LOCAL_WRITE);
}

static bool place_write(const struct sv_nic *nic, const struct sv_queue_pair *qp, const struct packet *packet)
{
	struct reth reth;

	memcpy(&reth, packet->extensions, sizeof reth);
	if (!qp->may_write || be32toh(reth.length) != packet->length)
		return false;
	/* An empty WRITE needs no valid key or address (IBA C9-88). */
	return !packet->length || place(nic, qp, packet, (struct sv_sge){be64toh(reth.address), packet->length, be32toh(reth.key)}, SV_REMOTE_WRITE);
}

static void complete_receive(struct sv_queue_pair *qp, const struct packet *packet, const struct sv_receive *receive)
{
	uint8_t opcode = packet->bth.opcode;
	struct sv_completion_entry completion = {
		.id = receive->wr_id, .length = packet->length, .qp = qp->number, .source_qp = qp->peer_number,
		.kind = is_write(opcode) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV, .solicited = packet->bth.flags & BTH_SOLICITED,
	};

	if (has_immediate(opcode)) {
		memcpy(&completion.immediate, packet->extensions + is_write(opcode) * sizeof(struct reth), sizeof completion.immediate);
		completion.immediate = be32toh(completion.immediate);
		completion.flags = IBV_WC_WITH_IMM;
	}
	complete(qp->receive_cq, completion);
	__atomic_store_n(&qp->receives->head, qp->receives->head + 1, __ATOMIC_RELEASE);
}

static bool execute(struct sv_nic *nic, struct sv_queue_pair *qp, const struct packet *packet)
{
	uint8_t opcode = packet->bth.opcode;
	const struct sv_receive *receive = NULL;

	if (!qp->may_execute || be32toh(packet->bth.psn & ~htobe32(BTH_ACK_REQUEST << 24)) != (qp->mtu_code << 24 | qp->resp->expected))
		return false;
	if (packet->length > qp->max_length)
		return false;
	if (opcode != WRITE_ONLY && !(receive = oldest_receive(qp)))
		return false;
	if (nic->ack_holder && nic->ack_holder != qp->number && !sv_fast_send_held_ack(nic))
		return false;
	if (is_write(opcode) ? !place_write(nic, qp, packet) : !place_send(nic, qp, packet, receive))
		return false;

	qp->resp->expected = (qp->resp->expected + 1) & LOW_24_BITS;
	qp->resp->history++;
	qp->resp->msn++;
	hold_ack(nic, qp);
	if (receive)
		complete_receive(qp, packet, receive);
	return true;
}

static bool unpack(struct packet *packet, const struct sv_record *record, uint64_t descriptor)
{
	uint32_t padded = (uint16_t)descriptor;

	memcpy(&packet->bth, record->body, sizeof packet->bth);
	memcpy(packet->extensions, record->body + sizeof packet->bth, sizeof packet->extensions);
	__atomic_signal_fence(__ATOMIC_SEQ_CST); /* The compiler must not read the record again in place of the copy. */
	packet->header_length = (uint8_t)((descriptor & ~SV_CARRIES_ACK) >> 16);
	if (!packet->header_length || packet->header_length != header_length(packet->bth.opcode))
		return false;

	uint32_t pad = packet->bth.flags >> 4 & 3, version = packet->bth.flags & 0xf;
	if (padded > SV_SHORT_PAYLOAD || pad > padded || version || packet->bth.pkey != DEFAULT_PKEY || (descriptor >> 24 & 3) == ECN_CONGESTED)
		return false;
	packet->payload = record->body + packet->header_length;
	packet->length = padded - pad;
	return true;
}

static struct sv_queue_pair *destination(struct sv_nic *nic, const struct sv_reader *reader, uint32_t number)
{
	struct sv_queue_pair *qp = use_qp(nic, number);

	return qp && !memcmp(qp->peer, reader->source, sizeof qp->peer) ? qp : NULL;
}

bool sv_fast_receive_record(struct sv_nic *nic, struct sv_reader *reader)
{
	const struct sv_record *record = record_at(&reader->ring, reader->position);
	uint64_t descriptor = __atomic_load_n(&record->descriptor, __ATOMIC_RELAXED);
	size_t padded = (uint16_t)descriptor;
	struct packet packet;

	if (!unpack(&packet, record, descriptor))
		return false;
	struct sv_queue_pair *qp = destination(nic, reader, be32toh(packet.bth.qp) & LOW_24_BITS);
	if (!qp || (descriptor & SV_CARRIES_ACK && !acknowledge(qp, descriptor >> 40)))
		return false;
	if (packet.bth.opcode == ACKNOWLEDGE) {
		if (padded || packet.extensions[0] != SYNDROME_ACK || !acknowledge(qp, be32toh(packet.bth.psn) & LOW_24_BITS))
			return false;
	} else if (!execute(nic, qp, &packet)) {
		return false;
	}
	reader->position += record_size(packet.header_length + padded);
	nic->packets_received++;
	nic->bytes_received += packet.header_length + padded;
	return true;
}

bool sv_fast_receive_held_ack(struct sv_nic *nic, struct sv_reader *reader, uint64_t held)
{
	struct sv_queue_pair *qp = destination(nic, reader, held >> 32);

	if (!qp || !acknowledge(qp, held & LOW_24_BITS))
		return false;
	/* If the peer has put a later ACK there meanwhile, that one stays. */
	__atomic_compare_exchange_n(&reader->ring.control->held_ack, &held, 0, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
	return true;
}
