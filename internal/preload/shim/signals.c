/*
 * Once the engine has started, this file stands between the kernel and the program's signal handlers.
 * A fault in Go code goes to Go, which turns it into an error completion, whatever handler the
 * program has. Any other signal that interrupts a call into Go waits until the call ends, as it
 * would for a system call, so handlers may exit, jump or use verbs.
 */
#include "library.h"

#include <sys/syscall.h>

/* What the program has asked for, for each signal that the kernel sends to dispatch. */
static struct sigaction program[NSIG];
static void (*volatile go_handler)(int, siginfo_t *, void *);
static bool active;

static int kernel_action(int signal, const struct sigaction *action, struct sigaction *old)
{
	return NEXT(sigaction, "sigaction")(signal, action, old);
}

static bool is_memory_fault(int signal) { return signal == SIGSEGV || signal == SIGBUS; }
static bool has_handler(const struct sigaction *a) { return a->sa_handler != SIG_DFL && a->sa_handler != SIG_IGN; }
static void dispatch(int signal, siginfo_t *info, void *context);

/* Says that the instruction which was running caused the signal, and would cause it again. */
static bool is_synchronous(int signal, const siginfo_t *info)
{
	return info->si_code > 0 && (is_memory_fault(signal) || signal == SIGILL || signal == SIGFPE || signal == SIGTRAP || signal == SIGSYS);
}

static int install(int signal, const struct sigaction *wanted)
{
	struct sigaction action = *wanted;

	if (has_handler(wanted) || is_memory_fault(signal)) {
		action.sa_sigaction = dispatch;
		action.sa_flags = (wanted->sa_flags & ~SA_RESETHAND) | SA_SIGINFO | SA_ONSTACK | (has_handler(wanted) ? 0 : SA_RESTART);
		sigfillset(&action.sa_mask);
		program[signal] = *wanted;
	}
	return kernel_action(signal, &action, NULL);
}

/* Does what the kernel would for a fault that has no handler. */
static void take_default_action(int signal, const siginfo_t *info)
{
	bool sent = info->si_code <= 0;

	if (sent && program[signal].sa_handler == SIG_IGN)
		return;
	kernel_action(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
	if (sent) /* a real fault repeats itself */
		raise(signal);
}

/* Returns false if there is no handler to run. */
static bool prepare_delivery(struct sv_delivery *delivery)
{
	int signal = delivery->signal;
	struct sigaction action = program[signal];

	if (!has_handler(&action)) {
		take_default_action(signal, delivery->info);
		return false;
	}
	if (action.sa_flags & SA_RESETHAND)
		install(signal, &(struct sigaction){.sa_handler = SIG_DFL});
	sv_thread.handlers_run++;
	if (!(action.sa_flags & SA_RESTART))
		sv_thread.interrupted = true;
	delivery->handler = action.sa_sigaction;
	delivery->on_alternate_stack = action.sa_flags & SA_ONSTACK;
	delivery->mask = action.sa_mask;
	if (!(action.sa_flags & SA_NODEFER))
		sigaddset(&delivery->mask, signal);
	for (int other = 1; other < NSIG; other++)
		if (sigismember(&delivery->context->uc_sigmask, other) == 1)
			sigaddset(&delivery->mask, other);
	return true;
}

void sv_signals_deliver(struct sv_delivery *delivery)
{
	pthread_sigmask(SIG_SETMASK, &delivery->mask, NULL);
	delivery->handler(delivery->signal, delivery->info, delivery->context);
}

/* Go passes on the faults that aren't in its own code. */
static void forward_fault(int signal, siginfo_t *info, void *context)
{
	struct sv_delivery delivery = {.signal = signal, .info = info, .context = context};

	if (prepare_delivery(&delivery))
		sv_signals_deliver(&delivery);
}

/* Makes the signal pending again, and blocks it until the call ends. */
static void defer(int signal, siginfo_t *info, ucontext_t *context)
{
	int saved = errno;

	sigaddset(&context->uc_sigmask, signal);
	sv_thread.deferred |= 1ull << (signal - 1);
	sv_next_syscall(SYS_rt_tgsigqueueinfo, getpid(), sv_thread_id(), signal, info);
	errno = saved;
}

static void dispatch(int signal, siginfo_t *info, void *context)
{
	struct sv_delivery delivery = {.signal = signal, .info = info, .context = context, .return_address = __builtin_return_address(0)};

	if (!sv_thread.inside) {
		if (!prepare_delivery(&delivery))
			return;
		if (!delivery.on_alternate_stack)
			sv_signal_stack_leave(&delivery, __builtin_dwarf_cfa());
		sv_signals_deliver(&delivery);
	} else if (is_memory_fault(signal) && is_synchronous(signal, info) && go_handler) {
		sv_dma_recover(context);
		go_handler(signal, info, context);
	} else if (is_memory_fault(signal) || is_synchronous(signal, info) || signal == SIGABRT) {
		forward_fault(signal, info, context);
	} else {
		defer(signal, info, context);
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
		if (!kernel_action(signal, NULL, &action) && (has_handler(&action) || is_memory_fault(signal)))
			install(signal, &action);
	}
	active = true;
}

void sv_signals_forked(void) { go_handler = NULL; }

/* Go installs nothing. It is told that the previous handler is the one that runs the program's. */
int sv_runtime_set_action(int signal, const struct sigaction *action, struct sigaction *old)
{
	if (action && is_memory_fault(signal) && !go_handler)
		go_handler = action->sa_sigaction;
	if (old)
		*old = (struct sigaction){.sa_sigaction = forward_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
	return 0;
}

PUBLIC int sigaction(int signal, const struct sigaction *action, struct sigaction *old)
{
	struct sigaction previous;

	if (!active)
		return kernel_action(signal, action, old);
	if (kernel_action(signal, NULL, &previous))
		return -1;
	if (previous.sa_sigaction == dispatch)
		previous = program[signal];
	/* A child of vfork has handlers of its own, but shares our table of them. */
	if (action && (sv_is_own_process() ? install(signal, action) : kernel_action(signal, action, NULL)))
		return -1;
	if (old)
		*old = previous;
	return 0;
}

/* The C library's other ways to set a handler don't pass through its exported sigaction. */

PUBLIC int __sigaction(int signal, const struct sigaction *action, struct sigaction *old) { return sigaction(signal, action, old); }

static sighandler_t set_handler(int signal, sighandler_t handler, int flags)
{
	struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, old;

	if (handler == SIG_ERR) {
		errno = EINVAL;
		return SIG_ERR;
	}
	return sigaction(signal, &action, &old) ? SIG_ERR : old.sa_handler;
}

/* The signals for which the program has asked, with siginterrupt, that calls not be restarted. */
static sigset_t interrupting;

PUBLIC int siginterrupt(int signal, int interrupts)
{
	struct sigaction action;

	if (sigaction(signal, NULL, &action))
		return -1;
	if (interrupts) {
		sigaddset(&interrupting, signal);
		action.sa_flags &= ~SA_RESTART;
	} else {
		sigdelset(&interrupting, signal);
		action.sa_flags |= SA_RESTART;
	}
	return sigaction(signal, &action, NULL);
}

PUBLIC sighandler_t signal(int number, sighandler_t handler) { return set_handler(number, handler, sigismember(&interrupting, number) == 1 ? 0 : SA_RESTART); }
PUBLIC sighandler_t bsd_signal(int number, sighandler_t handler) { return signal(number, handler); }
PUBLIC sighandler_t ssignal(int number, sighandler_t handler) { return signal(number, handler); }
PUBLIC sighandler_t __sysv_signal(int number, sighandler_t handler) { return set_handler(number, handler, SA_RESETHAND | SA_NODEFER); }
PUBLIC sighandler_t sysv_signal(int number, sighandler_t handler) { return __sysv_signal(number, handler); }

PUBLIC sighandler_t sigset(int number, sighandler_t handler)
{
	struct sigaction action = {.sa_handler = handler}, old;
	sigset_t only, mask;

	sigemptyset(&only);
	if (sigaddset(&only, number) || sigaction(number, handler == SIG_HOLD ? NULL : &action, &old))
		return SIG_ERR;
	pthread_sigmask(handler == SIG_HOLD ? SIG_BLOCK : SIG_UNBLOCK, &only, &mask);
	return sigismember(&mask, number) ? SIG_HOLD : old.sa_handler;
}
