/* Handlers run where and when they would without the library. */
#include "qp.h"

#include <execinfo.h>
#include <setjmp.h>
#include <sys/signalfd.h>
#include <sys/time.h>

enum { ALTERNATE_SIZE = 1 << 16 };

static char *volatile handler_frame;
static volatile sig_atomic_t calls, misplaced;
static char *stack_bottom, *stack_top;

static void note_frame(int signal) { handler_frame = __builtin_frame_address(0); }

static void find_stack(void)
{
	pthread_attr_t attr;
	size_t size;

	CHECK(!pthread_getattr_np(pthread_self(), &attr) && !pthread_attr_getstack(&attr, (void **)&stack_bottom, &size));
	stack_top = stack_bottom + size;
}

static bool is_on_thread_stack(const char *frame) { return frame > stack_bottom && frame < stack_top; }

CASE(each_handler_has_its_stack)
{
	char *alternate = malloc(ALTERNATE_SIZE);
	stack_t found;

	find_stack();
	signal(SIGUSR1, note_frame);
	check_write(new_pd());
	CHECK(!sigaltstack(NULL, &found) && found.ss_flags == SS_DISABLE);
	CHECK(!raise(SIGUSR1) && is_on_thread_stack(handler_frame));

	CHECK(!sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = ALTERNATE_SIZE}, NULL));
	CHECK(!raise(SIGUSR1) && is_on_thread_stack(handler_frame));
	CHECK(!sigaction(SIGUSR2, &(struct sigaction){.sa_handler = note_frame, .sa_flags = SA_ONSTACK}, NULL));
	CHECK(!raise(SIGUSR2) && handler_frame > alternate && handler_frame < alternate + ALTERNATE_SIZE);
}

static void nest(int signal, siginfo_t *info, void *context)
{
	volatile double spoiled = calls * 3.25;

	if (!is_on_thread_stack(context) || info->si_signo != signal || spoiled < 0)
		misplaced++;
	calls++;
	if (signal == SIGALRM)
		raise(SIGUSR1);
}

/* A garbage collector stops threads in this way, and scans from its handler's frame to the stack's top. */
CASE(a_storm_spoils_no_register)
{
	struct sigaction action = {.sa_sigaction = nest, .sa_flags = SA_SIGINFO | SA_RESTART};
	struct ibv_qp *qp = loopback_qp(new_pd());
	char memory[16];
	struct ibv_mr *mr = register_memory(qp->pd, memory, sizeof memory);

	find_stack();
	CHECK(!sigaction(SIGALRM, &action, NULL) && !sigaction(SIGUSR1, &action, NULL));
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
	while (calls < 2000) {
		double sum = 0;
		for (int i = 1; i <= 10000; i++)
			sum += i;
		CHECK(sum == 50005000);
		CHECK(write_status(qp, part_of(mr, 0, 8), memory + 8, mr->rkey) == IBV_WC_SUCCESS);
	}
	CHECK(!misplaced);
}

static void *frames[64];
static int depth;

static void unwind(int signal) { depth = backtrace(frames, 64); }

CASE(a_handler_unwinds_to_its_caller)
{
	bool found = false;

	unwind(0); /* the first call loads a library */
	new_pd();
	signal(SIGUSR1, unwind);
	raise(SIGUSR1);
	for (int i = 0; i < depth; i++)
		found |= frames[i] == __builtin_return_address(0);
	CHECK(found);
}

static char *guarded;

static void unprotect(int signal)
{
	note_frame(signal);
	mprotect(guarded, getpagesize(), PROT_READ | PROT_WRITE);
}

CASE(a_fault_is_repaired_on_the_threads_stack)
{
	find_stack();
	new_pd();
	guarded = map_pages(1);
	signal(SIGSEGV, unprotect);
	CHECK(!mprotect(guarded, getpagesize(), PROT_NONE));
	*(volatile char *)guarded = 1;
	CHECK(is_on_thread_stack(handler_frame));
}

CASE(an_unhandled_fault_kills)
{
	new_pd();
	*(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
}

static void count(int signal) { calls++; }

/* Making and destroying large queues keeps the engine's garbage collector busy. */
CASE(the_engine_sends_none)
{
	struct ibv_context *context = open_device();

	for (int number = 1; number < NSIG; number++)
		signal(number, count);
	for (int i = 0; i < 200; i++)
		CHECK(!ibv_destroy_cq(ibv_create_cq(context, 1 << 15, NULL, NULL, 0)));
	CHECK(calls == 0);
}

CASE(the_engines_threads_take_none)
{
	const int sent[] = {SIGCHLD, SIGPROF, SIGURG, SIGTERM, SIGABRT, SIGRTMIN};
	struct signalfd_siginfo info;
	sigset_t set;

	check_write(new_pd());
	sigemptyset(&set);
	for (size_t i = 0; i < sizeof sent / sizeof *sent; i++)
		sigaddset(&set, sent[i]);
	sigprocmask(SIG_BLOCK, &set, NULL);
	int signals = signalfd(-1, &set, SFD_NONBLOCK);
	for (size_t i = 0; i < sizeof sent / sizeof *sent; i++) {
		kill(getpid(), sent[i]);
		usleep(10000);
		CHECK(read(signals, &info, sizeof info) == sizeof info && info.ssi_signo == sent[i]);
	}
}

CASE(the_mask_and_the_actions_stay)
{
	sigset_t before, after;
	struct sigaction action;

	sigfillset(&before);
	sigdelset(&before, SIGSEGV);
	sigdelset(&before, SIGBUS);
	sigprocmask(SIG_SETMASK, &before, NULL);
	sigprocmask(SIG_SETMASK, NULL, &before);
	signal(SIGPIPE, SIG_DFL);
	check_write(new_pd());
	sigprocmask(SIG_SETMASK, NULL, &after);
	for (int number = 1; number < NSIG; number++)
		CHECK(sigismember(&before, number) == sigismember(&after, number));
	CHECK(!sigaction(SIGPIPE, NULL, &action) && action.sa_handler == SIG_DFL);
	CHECK(!sigaction(SIGSEGV, NULL, &action) && action.sa_handler == SIG_DFL);
}
