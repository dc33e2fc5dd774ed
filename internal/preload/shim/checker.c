/* The shim's part in `softverbs check`: it passes on what the allocator does, and poisons memory for AddressSanitizer. */
#include "library.h"

#include "checker.h"

#define WEAK __attribute__((weak, visibility("default")))

WEAK void __asan_poison_memory_region(const void *memory, size_t length);
WEAK void __asan_unpoison_memory_region(const void *memory, size_t length);
WEAK void *__asan_region_is_poisoned(const void *memory, size_t length);

bool sv_checker_can_poison(void) { return __asan_poison_memory_region; }

/* Memory that is poisoned already may have been freed, and must stay as it is. */
bool sv_checker_poison(const void *memory, size_t length, bool poisoned)
{
	if (!poisoned)
		__asan_unpoison_memory_region(memory, length);
	else if (__asan_region_is_poisoned(memory, length))
		return false;
	else
		__asan_poison_memory_region(memory, length);
	return true;
}

static bool any_registered(void) { return sv_mappings_any_covered() && !sv_thread.inside && !sv_thread.is_ending; }

static bool is_registered(const void *memory, size_t length)
{
	uintptr_t start = (uintptr_t)memory;

	return any_registered() && start + length > start && sv_mappings_may_be_covered(start, start + length) && sv_is_running();
}

#define TELL(entry, memory, ...) do { \
	int saved = errno; \
	SV_CALL(entry, (uintptr_t)(memory), __VA_ARGS__); \
	errno = saved; \
} while (0)

static void freeing(const void *memory, size_t length) { TELL(check_freeing, memory, length); }
static void allocated(const void *memory, size_t length) { TELL(check_allocated, memory, length); }
static void returned(const void *memory, size_t length) { TELL(check_returned, memory, length); }
static void discarding(const void *memory, size_t length, bool shared_too) { TELL(check_discarding, memory, length, shared_too); }

PUBLIC const struct sv_allocator_hooks sv_allocator_hooks = {any_registered, is_registered, freeing, allocated, returned, discarding};
