/*
 * Once the engine is loaded, this file stands between the kernel and the program's signal handlers.
 * A fault in Go code goes to Go, which turns it into an error completion, whatever handler the
 * program has. Any other signal that interrupts a call into Go waits until the call ends, as it
 * would for a system call, so handlers may exit, jump or use verbs.
 */
#include "library.h"

#include <sys/mman.h>
#include <sys/syscall.h>

enum { STACK_SIZE = 1 << 20 };

static struct sigaction program[NSIG];
static void (*volatile go_handler)(int, siginfo_t *, void *);
static bool active;

static int kernel_action(int signal, const struct sigaction *action, struct sigaction *old)
{
	return NEXT(sigaction, "sigaction")(signal, action, old);
}

static bool is_fault(int signal) { return signal == SIGSEGV || signal == SIGBUS; }
static bool has_handler(const struct sigaction *a) { return a->sa_handler != SIG_DFL && a->sa_handler != SIG_IGN; }
static void dispatch(int signal, siginfo_t *info, void *context);

static int install(int signal, const struct sigaction *wanted)
{
	struct sigaction action = *wanted;

	if (has_handler(wanted) || is_fault(signal) || signal == SIGURG) {
		action.sa_sigaction = dispatch;
		action.sa_flags = (wanted->sa_flags & ~SA_RESETHAND) | SA_SIGINFO | SA_ONSTACK | (has_handler(wanted) ? 0 : SA_RESTART);
		sigfillset(&action.sa_mask);
	}
	program[signal] = *wanted;
	return kernel_action(signal, &action, NULL);
}

static void run_program_handler(int signal, siginfo_t *info, void *context)
{
	struct sigaction action = program[signal], reset = {.sa_handler = SIG_DFL};

	if (!has_handler(&action)) {
		bool sent = info->si_code <= 0;
		if (signal == SIGURG || (sent && action.sa_handler == SIG_IGN))
			return;
		kernel_action(signal, &reset, NULL);
		if (sent || !is_fault(signal)) /* a fault repeats itself */
			raise(signal);
		return;
	}
	if (action.sa_flags & SA_RESETHAND)
		install(signal, &reset);
	if (!(action.sa_flags & SA_RESTART))
		sv_thread.interrupted = true;
	sigset_t mask = action.sa_mask;
	for (int other = 1; other < NSIG; other++)
		if (sigismember(&((ucontext_t *)context)->uc_sigmask, other) == 1 || (other == signal && !(action.sa_flags & SA_NODEFER)))
			sigaddset(&mask, other);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	action.sa_sigaction(signal, info, context);
}

static void dispatch(int signal, siginfo_t *info, void *context)
{
	sigset_t *resumed = &((ucontext_t *)context)->uc_sigmask;
	bool synchronous = signal == SIGILL || signal == SIGFPE || signal == SIGTRAP || signal == SIGSYS;

	if (signal == SIGURG && info->si_code == SI_QUEUE && info->si_value.sival_int == SV_ENGINE_THREAD) {
		for (int other = 1; other < NSIG; other++)
			if (!is_fault(other))
				sigaddset(resumed, other);
	} else if (is_fault(signal) && info->si_code > 0 && go_handler) {
		go_handler(signal, info, context); /* it passes on faults that aren't in its own code */
	} else if (sv_thread.inside && !is_fault(signal) && !synchronous && signal != SIGABRT) {
		int saved = errno;
		sigaddset(resumed, signal);
		sv_thread.deferred |= 1ull << (signal - 1);
		syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), signal, info);
		errno = saved;
	} else {
		run_program_handler(signal, info, context);
	}
}

void sv_signals_release(void)
{
	uint64_t deferred = __atomic_exchange_n(&sv_thread.deferred, 0, __ATOMIC_RELAXED);
	sigset_t set;

	sigemptyset(&set);
	for (; deferred; deferred &= deferred - 1)
		sigaddset(&set, __builtin_ctzll(deferred) + 1);
	pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

void sv_signals_take_over(void)
{
	if (active)
		return;
	for (int signal = 1; signal < NSIG; signal++) {
		struct sigaction action;
		if (kernel_action(signal, NULL, &action))
			continue;
		program[signal] = action;
		if (has_handler(&action) || is_fault(signal) || signal == SIGURG)
			install(signal, &action);
	}
	active = true;
}

void sv_signals_forked(void) { go_handler = NULL; }

PUBLIC int sigaction(int signal, const struct sigaction *action, struct sigaction *old)
{
	if (sv_thread.loading) {
		/* Go installs nothing. It is told that the previous handler is the one that runs the program's. */
		if (action && is_fault(signal))
			go_handler = action->sa_sigaction;
		if (old)
			*old = (struct sigaction){.sa_sigaction = run_program_handler, .sa_flags = SA_SIGINFO | SA_ONSTACK};
		return 0;
	}
	bool reserved = signal > SIGSYS && signal < SIGRTMIN;
	if (!active || signal < 1 || signal >= NSIG || signal == SIGKILL || signal == SIGSTOP || reserved || !sv_is_own_process())
		return kernel_action(signal, action, old);
	struct sigaction previous = program[signal];
	int result = action ? install(signal, action) : 0;
	if (old)
		*old = previous;
	return result;
}

static sighandler_t set_handler(int signal, sighandler_t handler, int flags)
{
	struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, old;

	return sigaction(signal, &action, &old) ? SIG_ERR : old.sa_handler;
}

PUBLIC sighandler_t signal(int number, sighandler_t handler)
{
	return active ? set_handler(number, handler, SA_RESTART) : NEXT(signal, "signal")(number, handler);
}

PUBLIC sighandler_t __sysv_signal(int number, sighandler_t handler) { return set_handler(number, handler, SA_RESETHAND | SA_NODEFER); }

static pthread_key_t stack_key;

static void free_stack(void *stack)
{
	sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
	munmap(stack, STACK_SIZE);
}

static void make_stack_key(void) { pthread_key_create(&stack_key, free_stack); }

/* Handlers can't run on a goroutine's stack, and the one that Go would add is small for a program's. */
void sv_signals_give_stack(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	stack_t stack;

	if (sigaltstack(NULL, &stack) || !(stack.ss_flags & SS_DISABLE))
		return;
	void *memory = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	if (memory == MAP_FAILED)
		return;
	pthread_once(&once, make_stack_key);
	pthread_setspecific(stack_key, memory);
	sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = STACK_SIZE}, NULL);
}
