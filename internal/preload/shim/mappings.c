/* The calls that take memory away. The engine must hear of them first, or a request could land in what is mapped there next. */
#include "library.h"

#include <sys/shm.h>

enum { GRANULE_BITS = 16, BUCKETS = 1 << 18 };

/* How many keys cover each granule of memory, and how many there are in all. Distant granules share a count. Access is atomic. */
static uint32_t counts[BUCKETS];
static size_t spans;

/* Returns how many granules to visit, from *first on. */
static size_t granules_of(uintptr_t start, uintptr_t end, size_t *first)
{
	*first = start >> GRANULE_BITS;
	size_t count = ((end - 1) >> GRANULE_BITS) - *first + 1;
	return count < BUCKETS ? count : BUCKETS;
}

void sv_mappings_cover(uintptr_t start, uintptr_t end, bool covered)
{
	size_t first, count = granules_of(start, end, &first);

	__atomic_fetch_add(&spans, covered ? 1 : -1, __ATOMIC_RELEASE);
	for (size_t i = 0; i < count; i++)
		__atomic_fetch_add(&counts[(first + i) % BUCKETS], covered ? 1 : -1, __ATOMIC_RELEASE);
}

bool sv_mappings_any_covered(void) { return __atomic_load_n(&spans, __ATOMIC_ACQUIRE); }

bool sv_mappings_may_be_covered(uintptr_t start, uintptr_t end)
{
	size_t first, count = granules_of(start, end, &first);

	if (!sv_mappings_any_covered())
		return false;
	for (size_t i = 0; i < count; i++)
		if (__atomic_load_n(&counts[(first + i) % BUCKETS], __ATOMIC_ACQUIRE))
			return true;
	return false;
}

/* Memory that the engine has been told of, if event is not 0. */
struct loss {
	uintptr_t start, end;
	uint64_t event;
};

static size_t whole_pages(size_t length) { return (length + getpagesize() - 1) & -(size_t)getpagesize(); }

static struct loss announce(const void *address, size_t length)
{
	struct loss loss = {(uintptr_t)address, (uintptr_t)address + whole_pages(length)};
	int saved = errno;

	if (!sv_thread.inside && loss.start < loss.end && sv_mappings_may_be_covered(loss.start, loss.end) && sv_is_running())
		SV_CALL(unmap, loss.start, loss.end, &loss.event);
	errno = saved;
	return loss;
}

/* The system call failed, so the memory is still there. */
static void retract(struct loss loss)
{
	int saved = errno;

	if (loss.event)
		SV_CALL(restore, loss.start, loss.end, loss.event);
	errno = saved;
}

PUBLIC int munmap(void *address, size_t length)
{
	struct loss loss = announce(address, length);
	int result = sv_next_munmap(address, length);

	if (result)
		retract(loss);
	return result;
}

PUBLIC void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	struct loss loss = announce(address, flags & MAP_FIXED ? length : 0);
	void *memory = sv_next_mmap(address, length, protection, flags, fd, offset);

	if (memory == MAP_FAILED)
		retract(loss);
	else if (!(flags & MAP_FIXED))
		announce(memory, length); /* a key that covers this lost its memory unseen, perhaps in free */
	return memory;
}

PUBLIC void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset)
{
	return mmap(address, length, protection, flags, fd, offset);
}

static void *resize_in_place(void *address, size_t old_length, size_t new_length)
{
	size_t kept = whole_pages(new_length);
	struct loss tail = announce((char *)address + kept, old_length > kept ? old_length - kept : 0);
	void *memory = sv_next_mremap(address, old_length, new_length, 0);

	if (memory == MAP_FAILED)
		retract(tail);
	return memory;
}

static void *move(void *address, size_t old_length, size_t new_length, int flags, void *target)
{
	struct loss source = announce(address, old_length);
	struct loss replaced = announce(target, flags & MREMAP_FIXED ? new_length : 0);
	void *memory = sv_next_mremap(address, old_length, new_length, flags, target);

	if (memory == MAP_FAILED)
		retract(replaced);
	if (memory == MAP_FAILED || memory == address)
		retract(source);
	return memory;
}

/* On amd64 and arm64 Linux, a variadic argument arrives where a fixed one would. */
PUBLIC void *wrap_mremap(void *address, size_t old_length, size_t new_length, int flags, void *target) __asm__("mremap");

void *wrap_mremap(void *address, size_t old_length, size_t new_length, int flags, void *target)
{
	int saved = errno;

	if (flags & ~MREMAP_MAYMOVE || !old_length)
		return move(address, old_length, new_length, flags, target);
	/* Memory that can stay where it is must not be withheld from requests even for a moment. */
	void *memory = resize_in_place(address, old_length, new_length);
	if (memory != MAP_FAILED || !flags)
		return memory;
	errno = saved;
	return move(address, old_length, new_length, flags, NULL);
}

/* Only the memory map says how long the segment at an address is. */
PUBLIC int shmdt(const void *address)
{
	size_t length = 0;

	if (!sv_thread.inside && sv_mappings_any_covered() && sv_is_running())
		SV_CALL(measure_segment, (uintptr_t)address, &length);
	struct loss loss = announce(address, length);
	int result = NEXT(shmdt, "shmdt")(address);
	if (result)
		retract(loss);
	return result;
}

PUBLIC void *shmat(int id, const void *address, int flags)
{
	struct shmid_ds segment = {0};

	if (flags & SHM_REMAP)
		shmctl(id, IPC_STAT, &segment);
	struct loss loss = announce((void *)((uintptr_t)address & -(uintptr_t)SHMLBA), segment.shm_segsz);
	void *memory = NEXT(shmat, "shmat")(id, address, flags);
	if (memory == (void *)-1)
		retract(loss);
	return memory;
}

/* A memory hook that has patched the C library makes the real call through syscall, so this must not go back there. */
bool sv_mappings_syscall(long number, const long arguments[6], long *result)
{
	void *address = (void *)arguments[0];
	struct loss source = {0}, target = {0};

	switch (number) {
	case SYS_munmap:
		source = announce(address, arguments[1]);
		break;
	case SYS_mmap:
		target = announce(address, arguments[3] & MAP_FIXED ? arguments[1] : 0);
		break;
	case SYS_mremap:
		source = announce(address, arguments[1]);
		target = announce((void *)arguments[4], arguments[3] & MREMAP_FIXED ? arguments[2] : 0);
		break;
	default:
		return false;
	}
	*result = sv_next_syscall(number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
	if (*result == -1) {
		retract(source);
		retract(target);
	} else if (number == SYS_mremap && *result == arguments[0]) {
		size_t kept = whole_pages(arguments[2]);
		retract(source);
		announce((char *)address + kept, (size_t)arguments[1] > kept ? arguments[1] - kept : 0);
	}
	return true;
}
