/*
 * The engine's descriptors. A program knows nothing of them, and may close every number or reuse any
 * that it takes to be free. So they lie far above the program's, and the closing calls pass them by.
 */
#include "library.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum {
	MAX_DESCRIPTORS = 1 << 20,
	/* The kernel's table is as long as the highest number, and each fork copies it. */
	HIGHEST_BASE = 16384,
	SET_CLOEXEC_ONLY = 1 << 2, /* CLOSE_RANGE_CLOEXEC */
};

/* A bit for each of our descriptors, and a bound on them. Both are accessed atomically. */
static uint32_t ours[MAX_DESCRIPTORS / 32];
static unsigned ours_end;

/* Guards the raising of RLIMIT_NOFILE. */
static pthread_mutex_t raising = PTHREAD_MUTEX_INITIALIZER;

static bool is_marked(unsigned fd) { return fd < MAX_DESCRIPTORS && __atomic_load_n(&ours[fd / 32], __ATOMIC_ACQUIRE) >> fd % 32 & 1; }

/* A child of vfork has its own table, in which it may close anything. */
static bool is_ours(int fd) { return is_marked(fd) && sv_is_own_process(); }

static void mark(unsigned fd)
{
	unsigned end = __atomic_load_n(&ours_end, __ATOMIC_RELAXED);

	__atomic_fetch_or(&ours[fd / 32], 1u << fd % 32, __ATOMIC_RELEASE);
	while (end <= fd && !__atomic_compare_exchange_n(&ours_end, &end, fd + 1, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
		;
}

void sv_descriptor_disown(int fd)
{
	if ((unsigned)fd < MAX_DESCRIPTORS)
		__atomic_fetch_and(&ours[fd / 32], ~(1u << fd % 32), __ATOMIC_RELEASE);
}

/* Above its soft limit the program can't name a number in dup2, and loses none of its own. */
static int copy_above_limit(int fd, struct rlimit limit)
{
	struct rlimit raised = {limit.rlim_max, limit.rlim_max}, found;

	if (limit.rlim_cur > HIGHEST_BASE || limit.rlim_cur == limit.rlim_max || setrlimit(RLIMIT_NOFILE, &raised))
		return -1;
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, (int)limit.rlim_cur);
	/* Another thread may have set a limit meanwhile, which must stand. */
	if (!prlimit(0, RLIMIT_NOFILE, &limit, &found) && memcmp(&found, &raised, sizeof found))
		setrlimit(RLIMIT_NOFILE, &found);
	return copy;
}

static int copy_high(int fd)
{
	struct rlimit limit;

	pthread_mutex_lock(&raising);
	getrlimit(RLIMIT_NOFILE, &limit);
	int copy = copy_above_limit(fd, limit);
	pthread_mutex_unlock(&raising);

	int base = limit.rlim_cur > HIGHEST_BASE ? HIGHEST_BASE : limit.rlim_cur;
	while (copy < 0 && base > fd + 1) {
		base -= base / 8 + 1;
		copy = fcntl(fd, F_DUPFD_CLOEXEC, base);
	}
	return copy;
}

int sv_descriptor_adopt(int fd)
{
	if (fd < 0)
		return fd;
	int copy = copy_high(fd);
	if (copy >= 0) {
		sv_next_syscall(SYS_close, fd);
		fd = copy;
	}
	if (fd < MAX_DESCRIPTORS)
		mark(fd);
	return fd;
}

void sv_descriptor_close(int fd)
{
	sv_descriptor_disown(fd);
	sv_next_syscall(SYS_close, fd);
}

/* Holding the parent's descriptors would keep its place at its address after its death. */
void sv_descriptors_forked(void)
{
	raising = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	for (unsigned word = 0; word * 32 < ours_end; word++)
		while (ours[word])
			sv_descriptor_close(word * 32 + __builtin_ctz(ours[word]));
	ours_end = 0;
	sv_numbers_forked();
}

PUBLIC int close(int fd) { return SV_IN_TURN(is_ours(fd) ? 0 : NEXT(close, "close")(fd)); }

/* Calls close_part for each run of the program's numbers from first to last, until one fails. */
static int close_around_ours(unsigned first, unsigned last, int flags, int (*close_part)(unsigned, unsigned, int))
{
	unsigned end = sv_is_own_process() ? __atomic_load_n(&ours_end, __ATOMIC_ACQUIRE) : 0;

	for (unsigned fd = first; fd < end && fd <= last; fd++) {
		if (!is_marked(fd))
			continue;
		if (fd > first && close_part(first, fd - 1, flags))
			return -1;
		first = fd + 1;
	}
	return first <= last ? close_part(first, last, flags) : 0;
}

static int kernel_close_range(unsigned first, unsigned last, int flags) { return sv_next_syscall(SV_SYS_CLOSE_RANGE, first, last, flags); }

PUBLIC int close_range(unsigned first, unsigned last, int flags)
{
	if (first > last || flags & SET_CLOEXEC_ONLY)
		return kernel_close_range(first, last, flags);
	return SV_IN_TURN(close_around_ours(first, last, flags, kernel_close_range));
}

PUBLIC void closefrom(int first);

/* Unlike close_range, this works before Linux 5.9 too. */
static int close_surely(unsigned first, unsigned last, int flags)
{
	if (!kernel_close_range(first, last, flags))
		return 0;
	if (last == UINT_MAX)
		NEXT(closefrom, "closefrom")(first);
	else
		for (unsigned fd = first; fd <= last; fd++)
			sv_next_syscall(SYS_close, fd);
	return 0;
}

void closefrom(int first) { SV_IN_TURN(close_around_ours(first < 0 ? 0 : first, UINT_MAX, 0, close_surely)); }

/* Returns true if the number can't become the program's. */
static bool refuses_target(int fd)
{
	struct rlimit limit;

	if (!is_ours(fd) || getrlimit(RLIMIT_NOFILE, &limit) || (rlim_t)fd >= limit.rlim_cur)
		return false;
	SV_WARN_ONCE("dup2 can't replace descriptor %d, which the device uses: "
		     "with a soft 'ulimit -n' below the hard one and at most %d, ours lie out of reach", fd, HIGHEST_BASE);
	errno = EBUSY;
	return true;
}

PUBLIC int dup(int from) { return SV_IN_TURN(NEXT(dup, "dup")(from)); }
PUBLIC int dup2(int from, int to) { return SV_IN_TURN(refuses_target(to) ? -1 : NEXT(dup2, "dup2")(from, to)); }
PUBLIC int dup3(int from, int to, int flags) { return SV_IN_TURN(refuses_target(to) ? -1 : NEXT(dup3, "dup3")(from, to, flags)); }

bool sv_descriptors_syscall(long number, const long arguments[6], long *result)
{
	switch (number) {
	case SYS_close:
		*result = SV_IN_TURN(is_ours(arguments[0]) ? 0 : sv_next_syscall(number, arguments[0]));
		return true;
	case SV_SYS_CLOSE_RANGE:
		*result = close_range(arguments[0], arguments[1], arguments[2]);
		return true;
#ifdef SYS_dup2
	case SYS_dup2:
#endif
	case SYS_dup3:
		*result = SV_IN_TURN(refuses_target(arguments[1]) ? -1 : sv_next_syscall(number, arguments[0], arguments[1], arguments[2]));
		return true;
	}
	return false;
}
