/*
 * The fast path: short SENDs and WRITEs between processes of one host, with no call into Go. It does
 * only what is certain to succeed. In any other case it changes nothing, and the engine starts afresh.
 * fast_post.c is the requester, fast_receive.c the responder and the completer, and fast_poll.c drives those.
 */
#pragma once
#include "library.h"
#include "shared.h"

#include <endian.h>

/* RC's packets, as in package wire. */
enum {
	SEND_ONLY = 0x04,
	SEND_ONLY_IMMEDIATE = 0x05,
	WRITE_ONLY = 0x0a,
	WRITE_ONLY_IMMEDIATE = 0x0b,
	ACKNOWLEDGE = 0x11,

	BTH_SOLICITED = 0x80,
	BTH_MIGRATED = 0x40,
	BTH_ACK_REQUEST = 0x80,
	DEFAULT_PKEY = 0xffff,
	SYNDROME_ACK = 0x1f,
	LOW_24_BITS = 0xffffff,
};

/* Every field is in network order. The top byte of psn has the ACK request and the sender's MTU. */
struct bth {
	uint8_t opcode, flags;
	uint16_t pkey;
	uint32_t qp, psn;
};

struct reth {
	uint64_t address;
	uint32_t key, length;
} __attribute__((packed));

static inline bool is_write(uint8_t opcode) { return opcode == WRITE_ONLY || opcode == WRITE_ONLY_IMMEDIATE; }
static inline bool has_immediate(uint8_t opcode) { return opcode == SEND_ONLY_IMMEDIATE || opcode == WRITE_ONLY_IMMEDIATE; }

/* Returns 0 for a packet that the fast path doesn't know. */
static inline size_t header_length(uint8_t opcode)
{
	if (opcode == ACKNOWLEDGE)
		return sizeof(struct bth) + sizeof(uint32_t);
	if (opcode == SEND_ONLY || is_write(opcode) || has_immediate(opcode))
		return sizeof(struct bth) + is_write(opcode) * sizeof(struct reth) + has_immediate(opcode) * sizeof(uint32_t);
	return 0;
}

static inline uint32_t send_slot(const struct sv_send_queue *sq, uint32_t index) { return index & (sq->entries.length - 1); }

/* Takes the shard's lock if it is free. Signals then wait, as in a call into the engine. */
static inline bool lock_shard(struct sv_shard *shard)
{
	uint32_t is_free = 0;

	/* A thread's first call must reach the engine, and the tools watch the engine's calls. */
	if (sv_thread.generation != sv_process.generation || sv_thread.inside || sv_tools)
		return false;
	sv_thread.inside = true;
	if (__atomic_compare_exchange_n(&shard->gate, &is_free, 1, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
		return true;
	sv_leave();
	return false;
}

static inline void unlock_shard(struct sv_shard *shard)
{
	__atomic_store_n(&shard->gate, 0, __ATOMIC_RELEASE);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	sv_leave();
}

/* Returns a QP that the engine has opened to the fast path, and notes that the engine must catch up with it. */
static inline struct sv_queue_pair *use_qp(struct sv_nic *nic, uint32_t number)
{
	struct sv_queue_pair *qp = nic->qps[number % SV_SHARED_QPS];

	if (!qp || qp->number != number || !qp->writer->ring.data)
		return NULL;
	if (qp->used)
		return qp;
	if (nic->used_count == SV_MAX_USED)
		return NULL;
	nic->used[nic->used_count++] = number;
	qp->used = true;
	return qp;
}

/* Returns the memory, if a plain region grants the access. This is mr.PD.LookupMR. */
static inline void *look_up_mr(const struct sv_nic *nic, const struct sv_queue_pair *qp, struct sv_sge range, uint32_t need)
{
	const struct sv_key *key = nic->keys->slots->at[range.key >> 8 & (nic->keys->slots->length - 1)];

	if (!key || key->value != range.key || key->pd != qp->pd || key->kind != SV_REGION)
		return NULL;
	if (need & ~key->access || key->store[0] || key->holes.length)
		return NULL;
	uint64_t offset = range.address - key->start;
	if (range.address < key->start || offset > key->length || range.length > key->length - offset)
		return NULL;
	return (void *)(key->host + offset);
}

/* Rings, as in package shm. */

static inline struct sv_record *record_at(const struct sv_ring *ring, uint64_t position)
{
	return (struct sv_record *)(ring->data + position % SV_RING_CAPACITY);
}

static inline uint64_t record_size(size_t packet_length) { return (SV_RECORD_PREFIX + packet_length + SV_LINE - 1) & -SV_LINE; }

static inline bool has_room(struct sv_writer *writer, uint64_t need)
{
	if (writer->position + need - writer->read <= SV_RING_CAPACITY)
		return true;
	uint64_t read = __atomic_load_n(&writer->ring.control->read, __ATOMIC_ACQUIRE);
	if (read > writer->read && read <= writer->position)
		writer->read = read;
	return writer->position + need - writer->read <= SV_RING_CAPACITY;
}

/* Shows the reader the record at the writer's position. wake_reader must follow. */
static inline void publish(struct sv_nic *nic, struct sv_queue_pair *qp, size_t header_length, size_t padded_length, uint64_t extra)
{
	struct sv_writer *writer = qp->writer;
	struct sv_record *record = record_at(&writer->ring, writer->position);

	record->descriptor = padded_length | header_length << 16 | (uint64_t)qp->traffic_class << 24 | (uint64_t)qp->hop_limit << 32 | extra;
	__atomic_store_n(&record->stamp, writer->position ^ writer->ring.salt, __ATOMIC_RELEASE);
	writer->position += record_size(header_length + padded_length);
	writer->published = writer->position;
	nic->packets_sent++;
	nic->bytes_sent += header_length + padded_length;
}

/* The caller has made a fence since the store that the other side waits for. */
static inline void wake(uint64_t *wanted, int socket)
{
	char bell = 0;
	int saved;

	if (!__atomic_load_n(wanted, __ATOMIC_RELAXED) || !__atomic_exchange_n(wanted, 0, __ATOMIC_RELAXED))
		return;
	saved = errno;
	/* The C library's send would be a cancellation point. */
	sv_next_syscall(SYS_sendto, socket, &bell, 1L, MSG_NOSIGNAL | MSG_DONTWAIT, NULL, 0L);
	errno = saved;
}

/* Either the reader sees what was written before it sleeps, or this sees that it sleeps. */
static inline void wake_reader(struct sv_writer *writer)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	wake(&writer->ring.control->want_data, writer->socket);
}

static inline uint32_t last_executed_psn(const struct sv_queue_pair *qp) { return (qp->resp->expected - 1) & LOW_24_BITS; }

/* Call this once a published record has carried the held ACK. */
static inline void withdraw_held_ack(struct sv_nic *nic, struct sv_queue_pair *qp)
{
	__atomic_store_n(&qp->writer->ring.control->held_ack, 0, __ATOMIC_RELEASE);
	nic->ack_holder = 0;
}

/* fast_receive.c. Each returns false if it must leave the work to the engine. */
bool sv_fast_receive_record(struct sv_nic *nic, struct sv_reader *reader);
bool sv_fast_receive_held_ack(struct sv_nic *nic, struct sv_reader *reader, uint64_t held);
bool sv_fast_send_held_ack(struct sv_nic *nic);
