/*
 * The shim: it defines the symbols of libibverbs and librdmacm, loads the Go engine at
 * their first use, and does only what Go can't, or can't do quickly. Include this file first.
 */
#pragma once
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifndef __GLIBC__
#error "The libraries need glibc 2.28 or later, since Go's runtime can't be loaded into a running musl program."
#endif

#include "boundary.h"

#define PUBLIC __attribute__((visibility("default")))
#define HIDDEN __attribute__((visibility("hidden")))
#define COUNT(array) (sizeof array / sizeof *array)

/* The definition that one of ours hides. */
#define NEXT(type, name) ({ \
	static void *next; \
	if (!next) \
		next = dlsym(RTLD_NEXT, name); \
	(__typeof__(type) *)next; \
})

extern struct sv_engine {
#define SV_ENTRY(name, parameters) int (*name) parameters;
#include "entries.h"
#undef SV_ENTRY
} sv_engine;

/* The functions that calls.c makes from entries.h. */
#define SV_ENTRY(name, parameters)
#define SV_ERRNO(scope, name, parameters, arguments) scope int name parameters;
#define SV_STATUS(scope, name, parameters, arguments) scope int name parameters;
#define SV_POINTER(scope, type, name, parameters, arguments) scope type *name parameters;
#include "entries.h"
#undef SV_ENTRY

extern struct sv_process sv_process;

extern __thread struct sv_thread {
	/* That of the engine that this thread has called before. */
	unsigned generation;
	/* Set during a call into Go, while the engine starts, and always on the engine's own threads. */
	volatile bool inside;
	/* Signals that arrived meanwhile, and are blocked until the call ends. */
	volatile uint64_t deferred;
	/* A handler without SA_RESTART has run. */
	volatile bool interrupted;
	/* How many of the program's handlers have run. */
	volatile unsigned handlers_run;
	/* The generation in which the thread last armed a CQ that has a channel. */
	unsigned armed_in;
	/* The runtime has let go of the thread, and would not do so a second time. */
	bool is_ending;
	/* The errno that was explained last, until it reaches the program. */
	int explained;
} sv_thread __attribute__((tls_model("initial-exec")));

#include "process.h"
#include "refusal.h"

static inline int sv_enter(void)
{
	if (__builtin_expect(sv_thread.generation != sv_process.generation || sv_thread.inside, 0))
		return sv_enter_first();
	sv_thread.inside = true;
	if (__builtin_expect(sv_tools, 0))
		sv_tools_enter();
	return 0;
}

static inline void sv_leave(void)
{
	if (__builtin_expect(sv_tools, 0))
		sv_tools_leave();
	sv_thread.inside = false;
	if (__builtin_expect(sv_thread.deferred != 0, 0))
		sv_signals_release();
}

/* Within a call into the engine, gives the errno that --faults has an entry fail with, or 0. */
static inline int sv_injected(const char *entry) { return __builtin_expect(sv_tools & SV_FAILING_CALLS, 0) ? sv_engine.inject((char *)entry) : 0; }

/* The same for a function that makes no call into the engine, or several. */
#define SV_INJECT(name) (__builtin_expect(sv_tools & SV_FAILING_CALLS, 0) ? SV_CALL(inject, name) : 0)

/* Calls an entry, starting the engine if need be, and gives 0 or an errno. */
#define SV_CALL(name, ...) ({ \
	int sv_error = sv_enter(); \
	if (!sv_error) { \
		sv_error = sv_explained(sv_injected(#name) ?: sv_engine.name(__VA_ARGS__)); \
		sv_leave(); \
	} \
	sv_error; \
})

/* SV_CALL for an entry that makes an object, and so needs memory to spare. */
#define SV_CREATE(name, ...) ({ \
	int sv_error = sv_enter(); \
	if (!sv_error) { \
		sv_error = sv_reserve_check() ?: sv_explained(sv_injected(#name) ?: sv_engine.name(__VA_ARGS__)); \
		sv_leave(); \
	} \
	sv_error; \
})

/* Calls an entry that takes from the queue behind fd, and waits as a read of fd would. */
#define SV_TAKE(fd, name, ...) ({ \
	int sv_outcome, sv_fd = (fd); \
	bool sv_waited = sv_thread.interrupted = false; \
	pthread_testcancel(); \
	if (!(sv_outcome = SV_INJECT("wait_" #name))) \
		while ((sv_outcome = SV_CALL(name, __VA_ARGS__)) == EAGAIN && !(sv_outcome = sv_go_on_waiting(sv_fd))) \
			sv_waited = true; \
	sv_happens_after(&sv_order_of_events); \
	sv_outcome == SV_CLOSED ? sv_outlast_channel(sv_waited) : sv_outcome == SV_NO_EVENT ? EAGAIN : sv_outcome; \
})

#define SV_REFUSE_STALE SV_REFUSE(EINVAL, "the object is destroyed, or was made before this process forked")

static inline bool sv_is_live(const struct sv_handle *handle)
{
	return __builtin_expect(handle->generation == sv_process.generation, 1) || sv_explain_stale_handle(handle);
}

/* calls.c */
int sv_wait(int fd);
int sv_go_on_waiting(int fd);
int sv_outlast_channel(bool waited);

/* device.c */
struct ibv_context *ibv_open_device(struct ibv_device *device);
struct ibv_context *sv_new_cm_context(struct sv_device *device);

/* device_list.c */
/* False once the device's network interface has been deleted. */
bool sv_device_exists(const struct sv_device *device);
/* Fills in sv_process.devices, once. */
void sv_list_devices(void);

/* memory.c */
struct ibv_dm *sv_new_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr);
enum sv_buffer_type { SV_BUFFER_COMPLETIONS = 1, SV_BUFFER_RECEIVES, SV_BUFFER_REQUESTS };
void *sv_buffer_get(struct sv_buffer *buffer, struct ibv_pd *pd, size_t size, enum sv_buffer_type type);
void sv_buffer_put(struct sv_buffer buffer);

/* cq.c */
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *cq_context, struct ibv_comp_channel *channel, int vector);
int ibv_destroy_cq(struct ibv_cq *cq);
struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);
int poll_cq(struct sv_cq *cq, int most, struct ibv_wc *completions);
int req_notify_cq(struct sv_cq *cq, int solicited_only);

/* qp.c */
struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
int ibv_destroy_qp(struct ibv_qp *qp);
int post_send(struct sv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad);
int post_recv(struct sv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad);
int post_srq_recv(struct sv_srq *srq, struct ibv_recv_wr *list, struct ibv_recv_wr **bad);

/* The fast path, which fastpath.h describes. */
enum { SV_ASK_ENGINE = -1 };
/* Returns the first request that it has not posted. */
struct ibv_send_wr *sv_fast_post(struct sv_qp *qp, struct ibv_send_wr *list);
/* Returns how many of the builder's requests it has posted. The engine will accept the rest, if it is not all. */
uint32_t sv_fast_post_built(struct sv_qp *qp);
/* Returns how many completions it has taken, or SV_ASK_ENGINE. */
int sv_fast_poll(struct sv_cq *cq, int most, struct ibv_wc *completions);

/* dma.c */
/* Copies at least one byte, the last one last. Returns false if either memory faults. */
bool sv_dma_place(void *to, const void *from, size_t length);
/* For the handler of a memory fault. It returns only if the fault was not sv_dma_place's. */
void sv_dma_recover(const ucontext_t *context);

/* builder.c */
bool sv_builder_init(struct sv_qp *qp);
/* Starts a request of a vendor's. */
void sv_builder_begin(struct sv_qp *qp, uint32_t opcode);

/* cm.c */
int sv_cm_complete(struct rdma_cm_id *id);
int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event);
int rdma_destroy_id(struct rdma_cm_id *id);
int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *dest, int timeout);
int rdma_resolve_route(struct rdma_cm_id *id, int timeout);

/* addrinfo.c */
void rdma_freeaddrinfo(struct rdma_addrinfo *list);
