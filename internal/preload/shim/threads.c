/* The engine's threads, which must neither take the program's signals nor keep its process alive. */
#include "library.h"

#include <sched.h>
#include <semaphore.h>
#include <sys/stat.h>

enum {
	/* How many threads the runtime and one device use. */
	USUAL_THREADS = 7,
	RETRY_MICROSECONDS = 10000,
	EXIT_MICROSECONDS = 250000,
};

#define THREAD_LIMITS "see the limits on processes (RLIMIT_NPROC, ulimit -u, and the cgroup's pids.max) and on memory"

/* Counts of the engine's threads, accessed atomically. A thread counts itself, so they never run ahead of the kernel's. */
static unsigned started, ended;

struct start {
	void *(*run)(void *);
	void *argument;
};

/*
 * A card takes none of the program's cores, but a new thread inherits its binding, as to the one core
 * of an MPI rank. So ours may also run wherever the system's first process may, which leaves out isolated cores.
 */
static void unbind(void)
{
	cpu_set_t own, usual;

	if (sched_getaffinity(0, sizeof own, &own) || sched_getaffinity(1, sizeof usual, &usual))
		return;
	CPU_OR(&own, &own, &usual);
	sched_setaffinity(0, sizeof own, &own);
}

static void *run_engine_thread(void *allocated)
{
	struct start start = *(struct start *)allocated;

	/* This comes first. The runtime is waiting for this thread, which must not call into it from a hook in free. */
	sv_thread.inside = true;
	free(allocated);
	sv_tools_start_thread();
	unbind();
	__atomic_fetch_add(&started, 1, __ATOMIC_SEQ_CST);
	void *result = start.run(start.argument);
	__atomic_fetch_add(&ended, 1, __ATOMIC_SEQ_CST);
	sv_tools_end_thread();
	return result;
}

/*
 * The C library would keep a stack of its own making for the program's next thread, where a forked
 * child's ThreadSanitizer takes it for a duplicate, and can't make one after mlockall.
 */
static void *give_stack(pthread_attr_t *attr, size_t *size)
{
	pthread_attr_getstacksize(attr, size);
	void *stack = sv_runtime_map(NULL, *size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	if (stack == MAP_FAILED)
		return NULL;
	mprotect(stack, getpagesize(), PROT_NONE);
	pthread_attr_setstack(attr, stack, *size);
	return stack;
}

/* How many threads are being made, and the thread that is ending the process, if any. Accessed atomically. */
static unsigned being_made;
static pid_t exiting_thread;

/* gdb 13 aborts if a process exits while one of its threads makes another. */
static int create_unless_exiting(pthread_t *thread, const pthread_attr_t *attr, struct start *start)
{
	__atomic_fetch_add(&being_made, 1, __ATOMIC_SEQ_CST);
	pid_t exiting = __atomic_load_n(&exiting_thread, __ATOMIC_SEQ_CST);
	if (exiting && exiting != sv_thread_id()) {
		__atomic_fetch_sub(&being_made, 1, __ATOMIC_SEQ_CST);
		usleep(EXIT_MICROSECONDS); /* If the process is still there then, its exit may need this thread. */
		__atomic_fetch_add(&being_made, 1, __ATOMIC_SEQ_CST);
	}
	int error = pthread_create(thread, attr, run_engine_thread, start);
	__atomic_fetch_sub(&being_made, 1, __ATOMIC_SEQ_CST);
	return error;
}

void sv_threads_exiting(void)
{
	int64_t limit = sv_now() + 1000 * MILLISECOND;

	__atomic_store_n(&exiting_thread, sv_thread_id(), __ATOMIC_SEQ_CST);
	while (__atomic_load_n(&being_made, __ATOMIC_SEQ_CST) && sv_now() < limit)
		sched_yield();
}

/* The runtime would abort the process at a failure, so this waits for room. Its threads all but never end. */
int sv_runtime_create_thread(pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *), void *argument)
{
	struct start *start = sv_runtime_allocate(sizeof *start);
	size_t stack_size;
	int error;

	if (!start || !give_stack((pthread_attr_t *)attr, &stack_size)) {
		free(start);
		return EAGAIN;
	}
	*start = (struct start){run, argument};
	while ((error = create_unless_exiting(thread, attr, start)) == EAGAIN) {
		SV_WARN_ONCE("the device waits, because it can't start a thread: " THREAD_LIMITS);
		usleep(RETRY_MICROSECONDS);
	}
	if (error)
		free(start);
	return error;
}

/* The runtime has one key, by whose destructor it lets go of a program's thread that ends. That is a call into Go too. */
static pthread_key_t runtime_key;
static void (*release_thread)(void *);

static void release_thread_inside(void *value)
{
	sv_thread.inside = true;
	sv_tools_enter();
	release_thread(value);
	sv_thread.is_ending = true;
	sv_leave();
}

int sv_runtime_create_key(pthread_key_t *key, void (*destructor)(void *))
{
	int error = pthread_key_create(key, release_thread_inside);

	if (!error) {
		runtime_key = *key;
		release_thread = destructor;
	}
	return error;
}

struct trial {
	pthread_t thread;
	void *stack;
	size_t stack_size;
};

static void *await_release(void *semaphore)
{
	while (sem_wait(semaphore))
		;
	return NULL;
}

static bool start_trial(struct trial *trial, sem_t *release)
{
	pthread_attr_t attr;

	pthread_attr_init(&attr);
	trial->stack = give_stack(&attr, &trial->stack_size);
	bool runs = trial->stack && !pthread_create(&trial->thread, &attr, await_release, release);
	pthread_attr_destroy(&attr);
	if (trial->stack && !runs)
		sv_next_munmap(trial->stack, trial->stack_size);
	return runs;
}

int sv_threads_check_start(void)
{
	struct trial trials[USUAL_THREADS];
	sem_t release;
	int count = 0;

	sem_init(&release, 0, 0);
	while (count < USUAL_THREADS && start_trial(&trials[count], &release))
		count++;
	for (int i = 0; i < count; i++)
		sem_post(&release);
	for (int i = 0; i < count; i++) {
		pthread_join(trials[i].thread, NULL);
		sv_next_munmap(trials[i].stack, trials[i].stack_size);
	}
	sem_destroy(&release);
	if (count == USUAL_THREADS)
		return 0;
	SV_WARN_ONCE("the device needs %d threads, and can start only %d: " THREAD_LIMITS, USUAL_THREADS, count);
	return ENOMEM;
}

/* The count of links in this directory follows the threads, and reading it takes no descriptor. */
static bool program_has_threads(void)
{
	enum { DOT_ENTRIES = 2, MAIN_AND_WATCHER = 2 };
	unsigned ended_before = __atomic_load_n(&ended, __ATOMIC_SEQ_CST);
	unsigned engine_threads = __atomic_load_n(&started, __ATOMIC_SEQ_CST) - ended_before;
	struct stat tasks;

	if (stat("/proc/self/task", &tasks) || __atomic_load_n(&ended, __ATOMIC_SEQ_CST) != ended_before)
		return true;
	return tasks.st_nlink != DOT_ENTRIES + MAIN_AND_WATCHER + engine_threads + sv_tools_threads();
}

/* The C library exits when the last thread ends, which one of ours never does. */
static void *exit_after_last_thread(void *unused)
{
	do
		usleep(RETRY_MICROSECONDS);
	while (program_has_threads());
	exit(0);
}

enum { MAIN_ENDED = 1, ENGINE_RUNS = 2 };
static unsigned conditions;

/* Starts the watcher once both conditions hold. */
static void note_condition(unsigned condition)
{
	sigset_t all, mask;
	pthread_t watcher;

	if (__atomic_fetch_or(&conditions, condition, __ATOMIC_SEQ_CST) != ((MAIN_ENDED | ENGINE_RUNS) ^ condition))
		return;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	if (pthread_create(&watcher, NULL, exit_after_last_thread, NULL))
		SV_WARN_ONCE("the process won't end with its last thread, because the device can't start one: " THREAD_LIMITS);
	else
		pthread_detach(watcher);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

void sv_threads_engine_runs(void) { note_condition(ENGINE_RUNS); }

/* Only the main thread has a value for this key, so its destructor runs when that thread calls pthread_exit. */
static pthread_key_t main_key;

static void main_ended(void *unused) { note_condition(MAIN_ENDED); }

__attribute__((constructor)) static void watch_main_thread(void)
{
	if (!pthread_key_create(&main_key, main_ended) && sv_thread_id() == getpid())
		pthread_setspecific(main_key, &main_key);
}

void sv_threads_forked(void)
{
	started = 0;
	ended = 0;
	being_made = 0;
	exiting_thread = 0;
	conditions = 0;
	/* The parent's runtime is gone, and must not hear of this thread's end. */
	if (release_thread)
		pthread_key_delete(runtime_key);
	release_thread = NULL;
	pthread_setspecific(main_key, &main_key);
}
