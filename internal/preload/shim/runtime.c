/* Loading the engine and starting its Go runtime. Package goruntime says why the shim does the latter. */
#include "library.h"

#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "host.h"

#define ENGINE_NAME "libsoftverbs-engine.so"

/* The runtime's sigTabT, and its flag _SigUnblock. */
struct runtime_signal {
	int32_t flags;
	const char *name;
	size_t name_length;
};
enum { ALWAYS_UNBLOCKED = 1 << 7 };

struct runtime_symbols {
	void (*start)(long count, const char **arguments);
	struct runtime_signal *signals;
	int32_t *poller_fd;
	uintptr_t *wake_fd;
	uint32_t *poller_ready;
};

static const struct sv_host host = {
	.create_thread = sv_runtime_create_thread, .create_key = sv_runtime_create_key, .set_action = sv_runtime_set_action,
	.map = sv_runtime_map, .allocate = sv_runtime_allocate, .release = sv_runtime_free,
	.adopt_descriptor = sv_descriptor_adopt, .disown_descriptor = sv_descriptor_disown,
	.borrow_numbers = sv_numbers_borrow, .return_numbers = sv_numbers_return, .keep = sv_tools_keep,
	.cover = sv_mappings_cover, .stack = sv_stacks_current, .can_poison = sv_checker_can_poison, .poison = sv_checker_poison,
};

static char engine_path[PATH_MAX + sizeof ENGINE_NAME];
/* The engine that this process has loaded, whether or not it has started. */
static void *library;
/* An ancestor has started the engine in the file, whose Go runtime didn't survive the fork. */
static bool file_is_spent;

/* The path may be relative, so it is resolved before the program can change its directory. */
__attribute__((constructor)) static void find_engine(void)
{
	Dl_info self;
	int saved = errno;

	if (!engine_path[0] && dladdr(find_engine, &self) && realpath(self.dli_fname, engine_path))
		strcpy(strrchr(engine_path, '/') + 1, ENGINE_NAME);
	errno = saved;
}

/* Growing a memory file past the limit would raise SIGXFSZ, which ends the process. */
static int check_file_size(off_t size)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur >= (rlim_t)size)
		return 0;
	SV_WARN_ONCE("the device needs memory files of %ld KiB, over the limit on file size (RLIMIT_FSIZE, ulimit -f)", (long)size >> 10);
	return EFBIG;
}

/* The loader takes a file that it has seen for the same library, so this makes another. It stays open for debuggers. */
static int copy_engine(char path[PATH_MAX])
{
	struct stat status;
	int error = stat(engine_path, &status) ? 0 : check_file_size(status.st_size);

	if (error)
		return error;
	int from = open(engine_path, O_RDONLY | O_CLOEXEC);
	int to = from < 0 ? -1 : sv_descriptor_adopt(memfd_create("softverbs-engine", MFD_CLOEXEC));
	ssize_t copied = -1;
	while (to >= 0 && (copied = sendfile(to, from, NULL, INT_MAX)) > 0)
		;
	if (copied) {
		error = errno;
		SV_WARN_ONCE("can't copy %s for a forked process: %s", engine_path, strerror(error));
		sv_descriptor_close(to);
	}
	close(from);
	/* The loader compares names too, so each generation's has another number of slashes. */
	snprintf(path, PATH_MAX, "/proc/%d/fd%.*s%d", getpid(), sv_process.generation, "////////////////////////////////", to);
	return error;
}

static int load(void)
{
	char copy_path[PATH_MAX];

	find_engine();
	int error = file_is_spent ? copy_engine(copy_path) : 0;
	if (error)
		return error;
	errno = 0;
	void *loaded = dlopen(file_is_spent ? copy_path : engine_path, RTLD_NOW | RTLD_LOCAL);
	bool complete = loaded;
#define SV_ENTRY(name, parameters) complete = complete && (sv_engine.name = dlsym(loaded, "sv_" #name));
#include "entries.h"
#undef SV_ENTRY
	const struct sv_host **host_pointer = complete ? dlsym(loaded, "sv_host") : NULL;
	if (!host_pointer) {
		SV_WARN_ONCE("can't load the engine: %s", dlerror());
		return ENOENT;
	}
	*host_pointer = &host;
	library = loaded;
	return 0;
}

/* Go's linker puts the entry point last among the library's constructors. */
static const struct runtime_symbols *find_symbols(void)
{
	const struct runtime_symbols *(**constructors)(void) = NULL;
	size_t count = 0;
	struct link_map *map;

	dlinfo(library, RTLD_DI_LINKMAP, &map);
	for (const ElfW(Dyn) *entry = map->l_ld; entry->d_tag != DT_NULL; entry++) {
		if (entry->d_tag == DT_INIT_ARRAY)
			constructors = (void *)(map->l_addr + entry->d_un.d_ptr);
		if (entry->d_tag == DT_INIT_ARRAYSZ)
			count = entry->d_un.d_val / sizeof *constructors;
	}
	return constructors[count - 1]();
}

/* The runtime finds its poller made already, and knows the descriptor that wakes it by the address in the event. */
static int make_poller(const struct runtime_symbols *symbols)
{
	int poller = sv_descriptor_adopt(epoll_create1(EPOLL_CLOEXEC));
	int wake = poller < 0 ? -1 : sv_descriptor_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));

	if (wake < 0 || epoll_ctl(poller, EPOLL_CTL_ADD, wake, &(struct epoll_event){EPOLLIN, {.ptr = symbols->wake_fd}})) {
		int error = errno;
		SV_WARN_ONCE("the device can't open its descriptors: %s", strerror(error));
		sv_descriptor_close(poller);
		sv_descriptor_close(wake);
		return error;
	}
	*symbols->poller_fd = poller;
	*symbols->wake_fd = wake;
	*symbols->poller_ready = 1;
	return 0;
}

/* The engine's threads take only faults, and the two signals that the C library sends to every thread. */
static void leave_signals_blocked(struct runtime_signal *signals)
{
	enum { CANCEL_SIGNAL = 32, SET_ID_SIGNAL = 33 };

	for (int signal = 1; signal < NSIG; signal++)
		if (signal != SIGSEGV && signal != SIGBUS && signal != CANCEL_SIGNAL && signal != SET_ID_SIGNAL)
			signals[signal].flags &= ~ALWAYS_UNBLOCKED;
	if (sv_tools & SV_VALGRIND)
		signals[SV_PARKING_SIGNAL].flags |= ALWAYS_UNBLOCKED;
}

static int check_limits(void)
{
	enum { LARGEST_MEMORY_FILE = 4 << 20 };
	struct rlimit files;

	/* The loader's own error wouldn't name the limit. */
	int trial = eventfd(0, EFD_CLOEXEC);
	if (trial < 0 && errno == EMFILE && !getrlimit(RLIMIT_NOFILE, &files)) {
		SV_WARN_ONCE("the process is at its limit of %lu descriptors (RLIMIT_NOFILE, ulimit -n)", (unsigned long)files.rlim_cur);
		return EMFILE;
	}
	close(trial);
	return check_file_size(LARGEST_MEMORY_FILE) ?: sv_reserve_check_start() ?: sv_threads_check_start();
}

int sv_runtime_start(void)
{
	const char **arguments = sv_runtime_arguments();
	struct rlimit files;

	int error = check_limits();
	if (!error && !library)
		error = load();
	if (error || !arguments)
		return error ?: ENOMEM;
	const struct runtime_symbols *symbols = find_symbols();
	error = make_poller(symbols);
	if (error)
		return error;
	leave_signals_blocked(symbols->signals);
	sv_signals_take_over();
	sv_list_devices();

	getrlimit(RLIMIT_NOFILE, &files);
	file_is_spent = true;
	symbols->start(1, arguments);
	sv_engine.start(&sv_process);
	setrlimit(RLIMIT_NOFILE, &files); /* Go raises it, which breaks programs that use select */
	return 0;
}

bool sv_runtime_forked(void)
{
	library = NULL;
	return file_is_spent;
}
