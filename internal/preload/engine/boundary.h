/* What the C library and the engine share: the private tails of the ABI's objects, and the calls. */
#pragma once
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/uio.h>

#include "cm_abi.h"
#include "mlx5dv_abi.h"

#define SV_INHERITED_OBJECT "this process uses an RDMA object that its parent made before the fork, " \
	"which Linux refuses too: fork first, or make the object again in the child"

enum {
	/* An entry's result when the object has events that the program has yet to acknowledge. */
	SV_UNACKNOWLEDGED = -1,
	/* An entry's result when an rsocket that blocks isn't ready. */
	SV_MUST_WAIT = -2,
	/* An entry's result when another thread has closed the channel that it was to take from. */
	SV_CLOSED = -3,
	/* An entry's result when it has found no event, on a channel that it knows to have O_NONBLOCK. */
	SV_NO_EVENT = -4,
	SV_MAX_DEVICES = 32,
	SV_GID_TABLE_SIZE = 32,
	/* It is locally administered, so it is no real vendor's. */
	SV_VENDOR_ID = 0x027376,
	SV_COMP_VECTORS = 16,
};

/* A device as the C library lists it, which takes no engine. The engine opens it at its first use. */
struct sv_device {
	struct ibv_device device;
	/* Vendors' libraries read past the device to see whether it is theirs. */
	void *zeroes[32];
	int index;
	/* The items of SOFTVERBS_ADDR that name the device, or null for the default one. */
	char *addrs;
	/* That of its network interface, or 0 if the items have not been found on one. */
	unsigned interface_index;
	/* In network order. */
	uint64_t guid;
	/* The context of every rdma_cm_id on the device. */
	struct ibv_context *cm_context;
};

/* What the C library gives the engine when it starts. */
struct sv_process {
	/* Counts the engines in this process's line of forks, from 1. */
	unsigned generation;
	/* The devices, in the order of their names. The list is complete before any entry needs it. */
	struct sv_device *devices;
	int device_count;
};

enum { SV_STACK_DEPTH = 24 };

/* Return addresses, the innermost first. */
struct sv_stack {
	int depth;
	uintptr_t addresses[SV_STACK_DEPTH];
};

/* How the data path reaches an object's Go half, which is there only in the generation that made it. */
struct sv_handle {
	void *self;
	unsigned generation;
};

/* The engine's own structures, which shim/shared.h describes. */
struct sv_shard;
struct sv_completion_queue;

struct sv_pd {
	struct ibv_pd pd;
	/* Of a parent domain. */
	struct ibv_parent_domain_init_attr parent;
};

struct sv_ah {
	struct ibv_ah ah;
	struct ibv_global_route route;
};

struct sv_srq {
	struct ibv_srq srq;
	struct sv_handle handle;
};

/* Memory that came from a parent domain's allocator, if pd is set, or else from malloc. */
struct sv_buffer {
	void *memory;
	struct sv_pd *pd;
	uint64_t type;
};

/* The completion that an extended CQ's readers show. */
struct sv_completion {
	struct ibv_wc completion;
	uint64_t time;
};

struct sv_cq {
	struct ibv_cq_ex ex;
	struct sv_handle handle;
	/* Null unless the fast path may take this CQ's completions from queue. */
	struct sv_shard *shard;
	struct sv_completion_queue *queue;
	bool single_threaded;
	/* The wall clock at timestamp 0. */
	uint64_t epoch;
	struct sv_completion *current;
	struct sv_buffer buffer;
};

/* A device.Attendance. */
enum { SV_LOOK = 1, SV_SLEEP, SV_LEAVE };
struct sv_attendance {
	uint32_t next;
	int32_t fd;
	int64_t timeout;
};

/* A posted receive. Its scatter list follows it. */
struct sv_receive {
	uint64_t wr_id, num_sge;
};

enum { SV_RECEIVES_REFUSED, SV_RECEIVES_QUEUED, SV_RECEIVES_FLUSHED };

/* A QP's receive queue, which C fills and the engine empties as messages arrive. */
struct sv_receives {
	char *slots;
	uint32_t mask, stride, head, tail, mode, lock;
	/* The receives before head that still take a slot, because their completions have not been polled. */
	uint32_t unpolled;
	struct sv_buffer buffer;
};

/* The requests between ibv_wr_start and ibv_wr_complete. */
struct sv_builder {
	struct ibv_send_wr *requests, *current;
	/* Scatter lists and inline data are taken from the front of this. */
	char *arena, *arena_next;
	uint32_t count;
	int error;
	/* The error for too many scatter entries or too much inline data. */
	int oversize_error;
	uint64_t operations;
	struct sv_buffer buffer;
};

struct sv_qp {
	struct ibv_qp_ex ex;
	struct sv_handle handle;
	/* Null unless the fast path may use the QP. */
	struct sv_shard *shard;
	struct ibv_qp_cap cap;
	struct sv_receives receives;
	struct sv_builder builder;
	struct mlx5dv_qp_ex mlx5;
};

struct sv_cm_id {
	struct rdma_cm_id id;
	/* The channel is the ID's own, and calls wait for their event. */
	bool synchronous;
	struct ibv_sa_path_rec path;
	/* What rdma_create_ep was told about the QPs of a listener's requests. */
	bool makes_qps;
	struct ibv_qp_init_attr qp_attr;
	struct ibv_pd *qp_pd;
	struct rdma_addrinfo *resolved;
};

struct sv_cm_event {
	struct rdma_cm_event event;
	uint8_t private_data[256];
};

/* As in softverbs.h, whose prototypes differ from the entries' by const. */
enum { SV_EVENT_NVME_PCI_ERR = 0x5600, SV_EVENT_NVME_TIMEOUT, SV_EVENT_UNSUPPORTED_NVMF_OP };

struct sv_nvme_ctrl {
	struct ibv_srq *srq;
	void *user_context;
	uint32_t events_completed;
};

/* Like SHUT_RDWR, but no error on an rsocket that isn't connected. */
enum { SV_SHUT_FOR_CLOSE = 0x5600 };

enum { SV_RECEIVE, SV_SEND, SV_WRITE_AT };

struct softverbs_key;
struct softverbs_key_attr;
struct softverbs_nvme_ctrl;
struct softverbs_nvme_ctrl_attr;
struct softverbs_nvme_drive_attr;
struct softverbs_nvmf_attr;
struct softverbs_nvmf_caps;
struct softverbs_register_wr;
struct softverbs_signature;
struct softverbs_signature_error;

struct softverbs_nvme_drive;

#define SV_LIST(...) __VA_ARGS__

/* Declaring the entries lets the compiler check the Go functions against entries.h. */
#define SV_ENTRY(name, parameters) int sv_##name parameters;
#include "entries.h"
#undef SV_ENTRY
