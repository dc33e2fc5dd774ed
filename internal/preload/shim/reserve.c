/*
 * The engine's memory. The Go runtime aborts the process when it can't map more, so a reserve of
 * address space stands behind it. Once the runtime has had to use that, calls that make objects fail.
 */
#include "library.h"

#include <sys/mman.h>
#include <sys/resource.h>

#define MIB ((size_t)1 << 20)
/* This holds the largest queue that one call can make, with the threads and arenas that it may need. */
#define RESERVE_SIZE (384 * MIB)
#define RESERVE_STEP (16 * MIB)
/* What the runtime maps as it starts, nearly all of it never to be touched. */
#define RUNTIME_SIZE (1280 * MIB)

/* Guards the reserve. Its size may be read without the lock, atomically. */
static pthread_mutex_t reserve_lock = PTHREAD_MUTEX_INITIALIZER;
static char *reserve;
static size_t reserve_size;

static rlim_t limit_of(int resource)
{
	struct rlimit limit;

	return getrlimit(resource, &limit) ? RLIM_INFINITY : limit.rlim_cur;
}

static void *map_unused(size_t size, int protection) { return sv_next_mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0); }

/* Names the limit that made mmap give this errno. */
static int explain_shortage(int error, size_t needed)
{
	const struct { int resource; const char *name; } limits[] = {
		{RLIMIT_MEMLOCK, "the program has called mlockall, and its limit on locked memory (RLIMIT_MEMLOCK, ulimit -l)"},
		{RLIMIT_AS, "the limit on the address space (RLIMIT_AS, ulimit -v)"},
		{RLIMIT_DATA, "the limit on data (RLIMIT_DATA, ulimit -d)"},
	};

	for (size_t i = error == EAGAIN ? 0 : 1; i < COUNT(limits); i++) {
		rlim_t limit = limit_of(limits[i].resource);
		if (limit != RLIM_INFINITY) {
			SV_WARN_ONCE("the device can't map %zu MiB more: %s is %zu MiB", needed / MIB, limits[i].name, (size_t)limit / MIB);
			return ENOMEM;
		}
	}
	SV_WARN_ONCE("the device can't map %zu MiB more: see vm.overcommit_memory and vm.max_map_count", needed / MIB);
	return ENOMEM;
}

static int refill(void)
{
	/* Only writable memory counts against the limit on data. */
	int protection = limit_of(RLIMIT_DATA) == RLIM_INFINITY ? PROT_NONE : PROT_READ | PROT_WRITE;
	void *whole = reserve_size ? sv_next_mremap(reserve, reserve_size, RESERVE_SIZE, MREMAP_MAYMOVE) : map_unused(RESERVE_SIZE, protection);

	if (whole == MAP_FAILED)
		return explain_shortage(errno, RESERVE_SIZE - reserve_size);
	reserve = whole;
	__atomic_store_n(&reserve_size, RESERVE_SIZE, __ATOMIC_RELAXED);
	return 0;
}

int sv_reserve_check(void)
{
	if (__atomic_load_n(&reserve_size, __ATOMIC_RELAXED) == RESERVE_SIZE)
		return 0;
	pthread_mutex_lock(&reserve_lock);
	int error = refill();
	pthread_mutex_unlock(&reserve_lock);
	return error;
}

int sv_reserve_check_start(void)
{
	size_t needed = RUNTIME_SIZE + RESERVE_SIZE - reserve_size;
	void *trial = map_unused(needed, PROT_NONE);

	if (trial == MAP_FAILED)
		return explain_shortage(errno, needed);
	sv_next_munmap(trial, needed);
	return sv_reserve_check();
}

bool sv_reserve_spend(void)
{
	pthread_mutex_lock(&reserve_lock);
	bool any = reserve_size > 0;
	if (any) {
		__atomic_store_n(&reserve_size, reserve_size - RESERVE_STEP, __ATOMIC_RELAXED);
		sv_next_munmap(reserve + reserve_size, RESERVE_STEP);
	}
	pthread_mutex_unlock(&reserve_lock);
	return any;
}

void sv_reserve_forked(void) { reserve_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

/* After mlockall(MCL_FUTURE) a new mapping counts as locked, but one that grows stays as it was. */
static void *map_unlocked(void *address, size_t length, int protection, int flags)
{
	if (flags & MAP_FIXED) /* the runtime replaces only its own mappings */
		return madvise(address, length, MADV_DONTNEED) || mprotect(address, length, protection) ? MAP_FAILED : address;
	size_t page = getpagesize();
	void *seed = sv_next_mmap(address, page, protection, flags, -1, 0);
	if (seed == MAP_FAILED)
		return seed;
	munlock(seed, page);
	void *grown = sv_next_mremap(seed, page, length, MREMAP_MAYMOVE);
	if (grown == MAP_FAILED)
		sv_next_munmap(seed, page);
	return grown;
}

void *sv_runtime_map(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	void *memory;

	do
		memory = sv_next_mmap(address, length, protection, flags, fd, offset);
	while (memory == MAP_FAILED && errno == ENOMEM && sv_reserve_spend());
	/* Small mappings would otherwise use up ulimit -l, and leave map_unlocked no page to start from. */
	if (memory != MAP_FAILED && flags & MAP_ANONYMOUS)
		munlock(memory, length);
	if (memory == MAP_FAILED && errno == EAGAIN && flags & MAP_ANONYMOUS)
		memory = map_unlocked(address, length, protection, flags);
	/* The runtime makes its heap usable in this way, and goroutines' stacks lie in the heap. */
	if (memory != MAP_FAILED && flags & MAP_FIXED && protection & PROT_WRITE)
		sv_valgrind_note_stacks(memory, length);
	return memory;
}

void *sv_runtime_allocate(size_t size)
{
	void *memory;

	do
		memory = malloc(size);
	while (!memory && sv_reserve_spend());
	return memory;
}
