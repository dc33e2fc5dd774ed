/* The engine's life: loading it at first use, again in a forked child, and ending it. */
#include "library.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>

struct sv_engine sv_engine;
struct sv_process sv_process = {.generation = 1};
__thread struct sv_thread sv_thread;

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static enum { ABSENT, RUNNING, FAILED } state;
static int failure;
/* An ancestor has loaded the engine's file, whose Go runtime didn't survive the fork. */
static bool inherited;
static pid_t owner;

bool sv_is_own_process(void) { return getpid() == owner; }

/* The loader takes a file that it has seen for the same library, so this makes another. */
static bool copy_engine(char path[PATH_MAX])
{
	int from = open(path, O_RDONLY | O_CLOEXEC), to = memfd_create("softverbs-engine", MFD_CLOEXEC);
	ssize_t copied = -1;

	while (from >= 0 && to >= 0 && (copied = sendfile(to, from, NULL, INT_MAX)) > 0)
		;
	close(from);
	if (copied) {
		fprintf(stderr, "softverbs: can't copy %s for a forked process: %m\n", path);
		close(to);
		return false;
	}
	/* The loader compares names too, so each generation's has another number of slashes. */
	snprintf(path, PATH_MAX, "/proc/%d/fd%.*s%d", getpid(), sv_process.generation, "////////////////////////////////", to);
	return true;
}

static int load(void)
{
	char path[PATH_MAX + 32];
	Dl_info self;

	if (!dladdr(load, &self) || !realpath(self.dli_fname, path))
		return ENOENT;
	strcpy(strrchr(path, '/'), "/libsoftverbs-engine.so");
	if (inherited && !copy_engine(path))
		return ENOMEM;
	sv_signals_take_over();
	sv_thread.loading = inherited = true;
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	sv_thread.loading = false;
#define SV_ENTRY(name, parameters) library = library && (sv_engine.name = dlsym(library, "sv_" #name)) ? library : NULL;
#include "entries.h"
#undef SV_ENTRY
	if (!library) {
		fprintf(stderr, "softverbs: can't load the engine: %s\n", dlerror());
		return ENOENT;
	}
	return 0;
}

static int start(void)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	int error = load();
	sv_list_devices();
	if (!error)
		error = sv_engine.start(&sv_process);
	setrlimit(RLIMIT_NOFILE, &files); /* Go raises it, which breaks programs that use select */
	return error;
}

int sv_enter_first(void)
{
	sigset_t all, mask;
	int cancellation;

	if (sv_thread.inside)
		return EDEADLK;
	/* The engine's threads inherit this mask. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	sv_signals_give_stack();
	sv_thread.inside = true;

	pthread_mutex_lock(&starting);
	if (state == ABSENT) {
		failure = start();
		__atomic_store_n(&state, failure ? FAILED : RUNNING, __ATOMIC_RELEASE);
	}
	pthread_mutex_unlock(&starting);
	if (!failure) {
		sv_engine.attach();
		sv_thread.generation = sv_process.generation;
	}

	/* A fault in registered memory must reach the engine's handler. */
	sigdelset(&mask, SIGSEGV);
	sigdelset(&mask, SIGBUS);
	sv_thread.deferred = 0;
	pthread_setcancelstate(cancellation, NULL);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	if (failure)
		sv_leave();
	return failure;
}

static bool is_running(void) { return __atomic_load_n(&state, __ATOMIC_ACQUIRE) == RUNNING && sv_is_own_process(); }

static void forked(void)
{
	owner = getpid();
	sv_signals_forked();
	starting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	if (!inherited)
		return;
	/* Holding these would keep the parent's place at its address after its death. */
	for (int word = 0; word < SV_MAX_DESCRIPTORS / 32; word++)
		for (uint32_t *bits = &sv_process.descriptors[word]; *bits; *bits &= *bits - 1)
			close(word * 32 + __builtin_ctz(*bits));
	state = ABSENT;
	sv_process.generation++;
}

__attribute__((constructor)) static void begin(void)
{
	owner = getpid();
	pthread_atfork(NULL, NULL, forked);
}

__attribute__((destructor)) static void finish(void)
{
	if (is_running())
		SV_CALL(finish);
}

/* These end the process, or its image, without destructors. The engine may owe its peers ACKs. */

PUBLIC void _exit(int status)
{
	finish();
	_Exit(status);
}

static void settle(void)
{
	if (is_running())
		SV_CALL(settle);
}

PUBLIC int execve(const char *path, char *const arguments[], char *const environment[])
{
	settle();
	return NEXT(execve, "execve")(path, arguments, environment);
}

PUBLIC int execv(const char *path, char *const arguments[]) { return execve(path, arguments, environ); }

PUBLIC int execvp(const char *file, char *const arguments[])
{
	settle();
	return execvpe(file, arguments, environ);
}

/* AddressSanitizer otherwise refuses to start behind a preload. */
PUBLIC const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
