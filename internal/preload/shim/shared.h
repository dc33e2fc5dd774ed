/*
 * The engine's own structures, which the fast path works on in place. Each is the start of a Go
 * structure, whose fields have the same names and say what they mean. A test beside each Go structure
 * compares the two layouts. C changes no pointer in them, since Go's collector would not see that.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SV_SLICE(type) struct { type *at; size_t length, capacity; }

/* Package shm */

enum {
	SV_RING_CAPACITY = 128 << 10,
	SV_LINE = 64,
	SV_RECORD_PREFIX = 16,
	SV_SHORT_PAYLOAD = 256,
	SV_RING_RESERVE = 16 << 10,
	SV_RELEASE_BYTES = 2 << 10,
	SV_CARRIES_ACK = 1 << 23,
};

struct sv_ring_control {
	uint64_t salt, held_ack;
	_Alignas(128) uint64_t read;
	_Alignas(128) uint64_t want_data;
	_Alignas(128) uint64_t want_room;
};

struct sv_record {
	uint64_t stamp, descriptor;
	uint8_t body[SV_LINE + SV_SHORT_PAYLOAD - SV_RECORD_PREFIX];
};

struct sv_ring {
	SV_SLICE(char) memory;
	struct sv_ring_control *control;
	/* Null once the ring is closed. */
	char *data;
	uint64_t salt;
};

struct sv_writer {
	struct sv_ring ring;
	int64_t socket;
	uint64_t position, published, read;
};

struct sv_reader {
	struct sv_ring ring;
	int64_t socket;
	uint64_t position, released;
	uint8_t source[16];
	bool drained, hung_up;
};

struct sv_link {
	SV_SLICE(struct sv_reader *) readers;
	uint64_t polls;
};

/* Package mr */

enum { SV_REGION = 0, SV_LOCAL_WRITE = 1, SV_REMOTE_WRITE = 2 };

struct sv_key {
	const void *pd;
	uint32_t value, access;
	uint64_t start, length, host;
	const void *store[2];
	SV_SLICE(void) holes;
	uint8_t kind;
};

struct sv_keys {
	SV_SLICE(struct sv_key *) *slots;
};

/* Package transport */

enum { SV_SHARED_QPS = 4096, SV_MAX_USED = 64, SV_PACKET_OVERHEAD = 512, SV_MAX_UNACKED = 1 << 22 };

struct sv_sge {
	uint64_t address;
	uint32_t length, key;
};

struct sv_work_request {
	uint64_t id;
	uint8_t op, flags;
	uint32_t immediate;
	uint64_t address, length;
	uint32_t key;
	char unused[60];
};

struct sv_send_entry {
	struct sv_work_request work_request;
	int64_t length;
	uint8_t sges;
	bool from_offload, canceled;
	uint8_t status;
	bool lent;
	int64_t first, end, cost_before;
};

struct sv_qp_sizes {
	int64_t send_depth, receive_depth, send_sges, receive_sges, inline_;
};

struct sv_send_queue {
	SV_SLICE(struct sv_send_entry) entries;
	SV_SLICE(struct sv_sge) sges;
	SV_SLICE(uint8_t) inline_;
	struct sv_qp_sizes sizes;
	uint32_t head, next, started, tail;
};

struct sv_requester {
	int64_t unacked, next, highest, assigned, assigned_cost, acked_cost;
};

struct sv_responder {
	uint32_t expected;
	int64_t history;
	uint32_t msn;
};

struct sv_completion_entry {
	uint64_t id;
	int64_t time;
	uint32_t length, immediate, qp, source_qp;
	uint8_t status, kind, flags;
	bool solicited;
	uint32_t slots;
	bool ipv6;
};

struct sv_completion_queue {
	SV_SLICE(struct sv_completion_entry) ring;
	int64_t head, since_event;
	int32_t count;
	bool armed, overflowed, draining;
};

struct sv_queue_pair {
	struct sv_send_queue *sq;
	struct sv_requester *req;
	struct sv_responder *resp;
	struct sv_completion_queue *send_cq, *receive_cq;
	const void *pd;
	struct sv_writer *writer;
	struct sv_receives *receives;
	uint8_t peer[16];
	uint32_t number, peer_number, max_length;
	uint8_t mtu_code, traffic_class, hop_limit;
	bool signal_all, may_send, may_execute, may_write, may_receive, used, acknowledged;
};

struct sv_nic {
	struct sv_queue_pair *qps[SV_SHARED_QPS];
	struct sv_keys *keys;
	uint32_t used[SV_MAX_USED], used_count, ack_holder, held_messages;
	uint64_t packets_sent, bytes_sent, packets_received, bytes_received;
};

/* Package device */

struct sv_shard {
	uint32_t gate;
	bool may_post, may_poll, worked;
	uint32_t polls, empty_polls;
	int64_t last_step, last_work, clock_start;
	uint64_t *poll_count;
	struct sv_nic *nic;
	struct sv_link *readers;
};
