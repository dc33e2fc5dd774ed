/* What the shim offers the library that `softverbs check` loads beside it, to watch the allocator. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

struct sv_allocator_hooks {
	/* These return false at little cost for memory that no key covers, and within the engine. */
	bool (*any_registered)(void);
	bool (*is_registered)(const void *memory, size_t length);
	void (*freeing)(const void *memory, size_t length);
	void (*allocated)(const void *memory, size_t length);
	/* The allocator has given the pages back to the kernel. */
	void (*returned)(const void *memory, size_t length);
	/* Private pages are about to be replaced by zeros, and with shared_too the others as well. */
	void (*discarding)(const void *memory, size_t length, bool shared_too);
};

extern const struct sv_allocator_hooks sv_allocator_hooks;
