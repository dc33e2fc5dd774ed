/* The fast path's poll: it reads the rings and the CQ, and decides when the engine must have a turn. */
#include "fastpath.h"

enum {
	/* Reading the clock costs as much as a poll, so it is read once in this many. */
	POLLS_PER_TICK = 16,
	/* An ACK waits for an answer to carry it until the program has found nothing this often. */
	POLLS_BEFORE_ACK = 2,
	RECORDS_PER_POLL = 64,

	/* In nanoseconds: how long nothing has happened when a poll looks for ACKs that peers hold, */
	LOOK_FOR_ACKS_AFTER = 2000,
	/* and when it leaves the waiting to the engine, which yields the CPU; */
	IDLE_AFTER = 30000,
	/* and how often the engine runs its timers and reads its sockets. */
	ENGINE_INTERVAL = 50000,
};

/* What a look at the rings has led to, in rising order of weight. */
enum outcome { NOTHING, WORKED, NEEDS_ENGINE };

static bool has_record(const struct sv_reader *reader)
{
	return __atomic_load_n(&record_at(&reader->ring, reader->position)->stamp, __ATOMIC_ACQUIRE) == (reader->position ^ reader->ring.salt);
}

/* Gives the writer its room back. */
static void release(struct sv_reader *reader)
{
	struct sv_ring_control *control = reader->ring.control;

	reader->released = reader->position;
	__atomic_store_n(&control->read, reader->position, __ATOMIC_RELEASE);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (__atomic_load_n(&control->want_room, __ATOMIC_RELAXED) <= reader->position)
		wake(&control->want_room, reader->socket);
}

static enum outcome read_ring(struct sv_nic *nic, struct sv_reader *reader)
{
	if (!has_record(reader)) {
		reader->drained = true;
		return reader->hung_up ? NEEDS_ENGINE : NOTHING;
	}
	/* The program often waits for the first packet after a pause, so that one doesn't wait for the next cache line. */
	int left = reader->drained ? 1 : RECORDS_PER_POLL;
	reader->drained = false;
	do {
		if (!sv_fast_receive_record(nic, reader))
			return NEEDS_ENGINE;
		if (reader->position - reader->released >= SV_RELEASE_BYTES)
			release(reader);
	} while (--left && has_record(reader));
	return WORKED;
}

/* Looking takes the cache line from the writer, so it is not done at every poll. */
static enum outcome take_held_ack(struct sv_nic *nic, struct sv_reader *reader)
{
	uint64_t held = __atomic_load_n(&reader->ring.control->held_ack, __ATOMIC_ACQUIRE);

	if (!held || has_record(reader))
		return NOTHING;
	return sv_fast_receive_held_ack(nic, reader, held) ? WORKED : NEEDS_ENGINE;
}

static inline enum outcome for_each_ring(struct sv_shard *shard, enum outcome (*look)(struct sv_nic *, struct sv_reader *))
{
	enum outcome worst = NOTHING;

	for (size_t i = 0; i < shard->readers->readers.length; i++) {
		enum outcome outcome = look(shard->nic, shard->readers->readers.at[i]);
		shard->worked |= outcome == WORKED;
		worst = outcome > worst ? outcome : worst;
	}
	return worst;
}

static enum outcome tick(struct sv_shard *shard)
{
	int64_t now = sv_now() - shard->clock_start;

	if (shard->worked)
		shard->last_work = now;
	shard->worked = false;
	if (now - shard->last_step > ENGINE_INTERVAL || now - shard->last_work > IDLE_AFTER)
		return NEEDS_ENGINE;
	return now - shard->last_work > LOOK_FOR_ACKS_AFTER ? for_each_ring(shard, take_held_ack) : NOTHING;
}

/* The engine describes errors and datagrams. */
static bool is_plain(const struct sv_completion_entry *done) { return !done->status && !done->slots && !(done->flags & ~IBV_WC_WITH_IMM); }

static int take_completions(struct sv_completion_queue *cq, int most, struct ibv_wc *completions)
{
	int taken = 0;

	while (taken < most && taken < cq->count && is_plain(&cq->ring.at[cq->head])) {
		const struct sv_completion_entry *done = &cq->ring.at[cq->head];
		completions[taken++] = (struct ibv_wc){
			.wr_id = done->id, .opcode = done->kind, .byte_len = done->length, .imm_data = htobe32(done->immediate),
			.qp_num = done->qp, .src_qp = done->source_qp, .wc_flags = done->flags,
		};
		cq->head = cq->head + 1 == cq->ring.length ? 0 : cq->head + 1;
	}
	__atomic_store_n(&cq->count, cq->count - taken, __ATOMIC_RELAXED);
	return taken;
}

static int poll_locked(struct sv_shard *shard, struct sv_completion_queue *cq, int most, struct ibv_wc *completions)
{
	/* The progress thread and the link go by how often the program polls. */
	__atomic_store_n(shard->poll_count, *shard->poll_count + 1, __ATOMIC_RELAXED);
	shard->readers->polls++;
	if (cq->draining && !cq->count && !cq->overflowed) {
		cq->draining = false;
		return 0;
	}
	if (!cq->draining && ++shard->polls % POLLS_PER_TICK == 0 && tick(shard) == NEEDS_ENGINE)
		return SV_ASK_ENGINE;

	enum outcome outcome = cq->count ? WORKED : for_each_ring(shard, read_ring);
	shard->empty_polls = outcome == NOTHING ? shard->empty_polls + 1 : 0;
	if (cq->count)
		return take_completions(cq, most, completions) ?: SV_ASK_ENGINE;
	if (outcome == NEEDS_ENGINE || cq->overflowed)
		return SV_ASK_ENGINE;
	if (shard->nic->ack_holder && shard->empty_polls >= POLLS_BEFORE_ACK)
		sv_fast_send_held_ack(shard->nic); /* Without room it stays where the peer will find it. */
	return 0;
}

int sv_fast_poll(struct sv_cq *cq, int most, struct ibv_wc *completions)
{
	struct sv_shard *shard = __atomic_load_n(&cq->shard, __ATOMIC_ACQUIRE);

	/* While Go holds the lock, may_poll is only a hint. */
	if (!shard || !__atomic_load_n(&shard->may_poll, __ATOMIC_RELAXED) || !lock_shard(shard))
		return SV_ASK_ENGINE;
	int taken = shard->may_poll ? poll_locked(shard, cq->queue, most, completions) : SV_ASK_ENGINE;
	unlock_shard(shard);
	return taken;
}
