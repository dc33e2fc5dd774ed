/* The shim's dealings with the process that it lives in. library.h includes this. */
#pragma once
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>

/* The C library's own calls, for which the shim has wrappers. */
#define sv_next_syscall NEXT(syscall, "syscall")
#define sv_next_mmap NEXT(mmap, "mmap")
#define sv_next_mremap NEXT(mremap, "mremap")
#define sv_next_munmap NEXT(munmap, "munmap")

/* Older headers lack it, and it is the same on every architecture. */
#define SV_SYS_CLOSE_RANGE 436

static inline pid_t sv_thread_id(void) { return sv_next_syscall(SYS_gettid); }

#define NANOSECONDS 1000000000LL
#define MILLISECOND 1000000LL

/* Returns CLOCK_MONOTONIC in nanoseconds. */
static inline int64_t sv_now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NANOSECONDS + time.tv_nsec;
}

/* engine.c */
int sv_enter_first(void);
/* False in a child of vfork, which shares our memory but must not change it. */
bool sv_is_own_process(void);
bool sv_is_running(void);
/* Says so if the object was inherited, and returns false. */
bool sv_explain_stale_handle(const struct sv_handle *handle);
/* Tells the user of a problem that an errno alone would leave a mystery. */
__attribute__((format(printf, 1, 2))) void sv_warn(const char *format, ...);

/* Programs retry, so each place speaks once in a process. */
#define SV_WARN_ONCE(...) do { \
	static pid_t warned; \
	if (__atomic_exchange_n(&warned, getpid(), __ATOMIC_RELAXED) != getpid()) \
		sv_warn(__VA_ARGS__); \
} while (0)

/* endings.c */
/* Says that some thread has begun to end the process. */
bool sv_is_ending(void);

/* runtime.c */
/* Returns 0 or an errno, after which it may be called again. */
int sv_runtime_start(void);
/* Returns true if an ancestor has had an engine. */
bool sv_runtime_forked(void);

/* environment.c */
/* Returns a SOFTVERBS_ variable as it was when the library was loaded, or NULL. */
const char *sv_getenv(const char *name);
const char **sv_runtime_arguments(void);

/* descriptors.c */
/* Moves a descriptor out of the program's way, and returns its new number. A negative one passes through. */
int sv_descriptor_adopt(int fd);
void sv_descriptor_disown(int fd);
void sv_descriptor_close(int fd);
void sv_descriptors_forked(void);
/* Returns true if it has dealt with a system call. */
bool sv_descriptors_syscall(long number, const long arguments[6], long *result);

/* low_numbers.c */
/* The engine calls these around the time for which it holds a low descriptor. */
void sv_numbers_borrow(void);
void sv_numbers_return(void);
uint32_t sv_numbers_enter(void);
void sv_numbers_leave(uint32_t era);
void sv_numbers_forked(void);

/* Makes a call of the program's that frees or takes a number, while the engine holds no low one. */
#define SV_IN_TURN(call) ({ \
	uint32_t sv_era = sv_numbers_enter(); \
	__auto_type sv_result = call; \
	sv_numbers_leave(sv_era); \
	sv_result; \
})

/* mappings.c */
void sv_mappings_cover(uintptr_t start, uintptr_t end, bool covered);
bool sv_mappings_any_covered(void);
/* It may be true of memory near a key's too. */
bool sv_mappings_may_be_covered(uintptr_t start, uintptr_t end);
/* Returns true if it has dealt with a system call. */
bool sv_mappings_syscall(long number, const long arguments[6], long *result);

/* reserve.c */
/* These return ENOMEM, and name the limit, unless there is room to make an object or to start. */
int sv_reserve_check(void);
int sv_reserve_check_start(void);
/* Gives up some of the reserve, and returns false if there is none left. */
bool sv_reserve_spend(void);
void sv_reserve_forked(void);
void *sv_runtime_map(void *address, size_t length, int protection, int flags, int fd, off_t offset);
void *sv_runtime_allocate(size_t size);

/* threads.c */
int sv_runtime_create_thread(pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *), void *argument);
int sv_runtime_create_key(pthread_key_t *key, void (*destructor)(void *));
int sv_threads_check_start(void);
void sv_threads_engine_runs(void);
/* Returns once no thread of the engine's is being made, and holds up any that would be. */
void sv_threads_exiting(void);
void sv_threads_forked(void);

/* signals.c */
/* One run of a program's handler. */
struct sv_delivery {
	int signal;
	siginfo_t *info;
	ucontext_t *context;
	void (*handler)(int, siginfo_t *, void *);
	bool on_alternate_stack;
	sigset_t mask;
	/* Where the kernel has the handler return to. */
	void *return_address;
};
void sv_signals_deliver(struct sv_delivery *delivery);
void sv_signals_take_over(void);
void sv_signals_forked(void);
void sv_signals_release(void);
int sv_runtime_set_action(int signal, const struct sigaction *action, struct sigaction *old);

/* signal_stack.c */
int sv_signal_stack_give(void);
/* Delivers the signal on the stack that it interrupted, and returns only if it is there already or can't move. */
void sv_signal_stack_leave(const struct sv_delivery *delivery, const void *caller_stack_pointer);

/* valgrind.c */
/* Linux never sends this signal. */
#define SV_PARKING_SIGNAL SIGSTKFLT
bool sv_valgrind_find(void);
void sv_valgrind_report_errors(bool report);
void sv_valgrind_note_stacks(void *memory, size_t length);
void sv_valgrind_add_thread(void);
void sv_valgrind_remove_thread(void);
void sv_valgrind_forked(void);
/* Call this last of all, since it stops the engine's threads. */
void sv_valgrind_park_threads(void);

/* checker.c */
bool sv_checker_can_poison(void);
bool sv_checker_poison(const void *memory, size_t length, bool poisoned);

/* stacks.c */
/* Notes the stack of the call into the engine that this thread is about to make. */
void sv_stacks_capture(void);
const struct sv_stack *sv_stacks_current(void);

/* tools.c */
enum { SV_VALGRIND = 1, SV_THREAD_SANITIZER = 2, SV_LEAK_SANITIZER = 4, SV_CHECKER = 8, SV_FAILING_CALLS = 16 };
/* The tools that the process runs under. */
extern unsigned sv_tools;
void sv_tools_find(void);
void sv_tools_enter(void);
void sv_tools_leave(void);
void sv_tools_start_thread(void);
void sv_tools_end_thread(void);
void sv_runtime_free(void *memory);
/* Returns how many threads the tools have of their own. */
unsigned sv_tools_threads(void);
void sv_tools_keep(void *memory);
void sv_tools_release(const void *object);
void sv_tools_acquire(const void *object);

/*
 * For ThreadSanitizer, what a thread did before it posted comes before what another does after the
 * completion. A CQ orders its own requests, and these stand for what can't be tied to one CQ.
 */
extern char sv_order_of_receives, sv_order_of_events;

static inline void sv_happens_before(const void *object)
{
	if (__builtin_expect(sv_tools & SV_THREAD_SANITIZER, 0))
		sv_tools_release(object);
}

static inline void sv_happens_after(const void *object)
{
	if (__builtin_expect(sv_tools & SV_THREAD_SANITIZER, 0))
		sv_tools_acquire(object);
}

/* A request completes on its own CQ, and may complete a receive in this process too. */
static inline void sv_order_requests(const struct sv_qp *qp)
{
	sv_happens_before(qp->ex.qp_base.send_cq);
	sv_happens_before(&sv_order_of_receives);
}
