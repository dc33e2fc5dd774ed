/* The engine's life: it starts at the first call that needs it, and again in a forked child. */
#include "library.h"

#include <sched.h>
#include <stdarg.h>

struct sv_engine sv_engine;
struct sv_process sv_process = {.generation = 1};
__thread struct sv_thread sv_thread;

/* Held while the engine starts. A failure is not remembered, since its cause may pass. */
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static bool running;
static pid_t owner;

bool sv_is_own_process(void) { return getpid() == owner; }
bool sv_is_running(void) { return __atomic_load_n(&running, __ATOMIC_ACQUIRE) && sv_is_own_process(); }

/* The program's own stderr may be buffered, locked or closed, so this writes to the descriptor. */
void sv_warn(const char *format, ...)
{
	char text[1024];
	int saved = errno;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "softverbs: %s\n", text);
	errno = saved;
}

static int start_engine(void)
{
	int error = 0;

	pthread_mutex_lock(&starting);
	if (!running)
		error = sv_runtime_start();
	if (!error) {
		__atomic_store_n(&running, true, __ATOMIC_RELEASE);
		sv_threads_engine_runs();
	}
	pthread_mutex_unlock(&starting);
	return error;
}

static void forked(void)
{
	owner = getpid();
	starting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	running = false;
	sv_signals_forked();
	sv_descriptors_forked();
	sv_reserve_forked();
	sv_threads_forked();
	sv_valgrind_forked();
	if (sv_runtime_forked())
		sv_process.generation++;
}

static void begin_once(void)
{
	owner = getpid();
	sv_tools_find();
	pthread_atfork(NULL, NULL, forked);
}

/* Another library's constructor may use verbs before this one has run. */
__attribute__((constructor)) static void begin(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, begin_once);
}

int sv_enter_first(void)
{
	sigset_t all, mask;
	int cancellation;

	if (sv_thread.inside)
		return EDEADLK;
	begin();
	/* The engine's threads inherit this mask. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	sv_thread.inside = true;
	sv_tools_enter();

	int error = sv_signal_stack_give() ?: start_engine();
	if (!error) {
		sv_engine.attach();
		sv_thread.generation = sv_process.generation;
		/* A fault in registered memory must reach the engine's handler. */
		sigdelset(&mask, SIGSEGV);
		sigdelset(&mask, SIGBUS);
	}

	sv_thread.deferred = 0;
	pthread_setcancelstate(cancellation, NULL);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	if (error)
		sv_leave();
	return error;
}

bool sv_explain_stale_handle(const struct sv_handle *handle)
{
	if (handle->generation)
		SV_WARN_ONCE(SV_INHERITED_OBJECT);
	if (sv_tools & SV_CHECKER)
		SV_CALL(check_stale_handle, (struct sv_handle *)handle);
	return false;
}

/* This fork runs no handlers. */
PUBLIC pid_t _Fork(void)
{
	pid_t child = NEXT(_Fork, "_Fork")();

	if (!child)
		forked();
	return child;
}

/* Linux refuses some namespaces to a process with threads, and ours stay where they began. */
static int explain_namespace(const char *call, int result, bool network)
{
	if (!sv_is_running())
		return result;
	if (result && errno == EINVAL)
		SV_WARN_ONCE("%s may have failed because the device's threads are running: call it before the first use of RDMA, or in a child", call);
	if (!result && network)
		SV_WARN_ONCE("%s changed the network namespace, but the device's threads stay in the old one: "
			     "call it before the first use of RDMA, or in a child", call);
	return result;
}

PUBLIC int unshare(int flags) { return explain_namespace("unshare", NEXT(unshare, "unshare")(flags), flags & CLONE_NEWNET); }
PUBLIC int setns(int fd, int type) { return explain_namespace("setns", NEXT(setns, "setns")(fd, type), !type || type & CLONE_NEWNET); }
