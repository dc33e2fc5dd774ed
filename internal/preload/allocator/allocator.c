/*
 * libsoftverbs-check.so, which only `softverbs check` preloads. It tells the shim when memory that a
 * key covers is freed, allocated again or discarded, so that other runs pay nothing for that.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../shim/checker.h"

#define PUBLIC __attribute__((visibility("default")))
#define HOOKS sv_allocator_hooks

/* A script may have taken the shim out of LD_PRELOAD. */
#pragma weak sv_allocator_hooks

/* dlsym may allocate or free, and manages if that does nothing. Its declaration tells the compiler that it never calls back. */
static __thread volatile bool is_looking_up __attribute__((tls_model("initial-exec")));

static void *look_up(void **known, const char *name)
{
	if (!*known && !is_looking_up) {
		is_looking_up = true;
		*known = dlsym(RTLD_NEXT, name);
		is_looking_up = false;
	}
	return *known;
}

#define NEXT(name) ({ \
	static void *next; \
	(__typeof__(name) *)look_up(&next, #name); \
})

static bool is_registered(const void *memory, size_t length) { return &HOOKS && memory && HOOKS.is_registered(memory, length); }

static void *allocated(void *memory, size_t length)
{
	if (is_registered(memory, length))
		HOOKS.allocated(memory, malloc_usable_size(memory));
	return memory;
}

PUBLIC void *malloc(size_t size) { return NEXT(malloc) ? allocated(NEXT(malloc)(size), size) : NULL; }
PUBLIC void *calloc(size_t count, size_t size) { return NEXT(calloc) ? allocated(NEXT(calloc)(count, size), count * size) : NULL; }
PUBLIC void *memalign(size_t alignment, size_t size) { return allocated(NEXT(memalign)(alignment, size), size); }
PUBLIC void *aligned_alloc(size_t alignment, size_t size) { return allocated(NEXT(aligned_alloc)(alignment, size), size); }
PUBLIC void *valloc(size_t size) { return allocated(NEXT(valloc)(size), size); }
PUBLIC void *pvalloc(size_t size) { return allocated(NEXT(pvalloc)(size), size); }

PUBLIC int posix_memalign(void **result, size_t alignment, size_t size)
{
	int error = NEXT(posix_memalign)(result, alignment, size);

	if (!error)
		allocated(*result, size);
	return error;
}

/*
 * The end of the heap, as the C library last set it. sbrk(0) is no safe way to ask: UCX replaces it with
 * one that sets the break again, and so takes back what another thread's malloc has just gained.
 */
extern char *volatile __curbrk;

/* A block as it was before the allocator took it back. */
struct block {
	char *start;
	size_t length;
	bool registered;
	char *heap_end;
};

static struct block measure(void *memory)
{
	struct block block = {memory};

	/* The allocator may not be ready to measure before the program has registered memory. */
	if (&HOOKS && memory && HOOKS.any_registered()) {
		block.length = malloc_usable_size(memory);
		block.registered = is_registered(memory, block.length);
		block.heap_end = __curbrk;
	}
	return block;
}

/* The C library unmaps a large block, and shrinks its heap, without passing through its exported calls. */
static void note_returned_pages(struct block block)
{
	uintptr_t page = getpagesize(), last_page = (uintptr_t)(block.start + block.length - 1) & -page;
	char *heap_end = block.heap_end ? __curbrk : NULL;
	unsigned char present;
	int saved = errno;

	if (heap_end < block.heap_end && is_registered(heap_end, block.heap_end - heap_end)) {
		HOOKS.returned(heap_end, block.heap_end - heap_end);
	} else if (block.registered && mincore((void *)last_page, 1, &present) && errno == ENOMEM) {
		uintptr_t first = (uintptr_t)block.start & -page;
		HOOKS.returned((void *)first, last_page + page - first);
	}
	errno = saved;
}

PUBLIC void free(void *memory)
{
	struct block block = measure(memory);

	if (block.registered)
		HOOKS.freeing(memory, block.length);
	if (NEXT(free))
		NEXT(free)(memory);
	note_returned_pages(block);
}

/* Moving is always allowed, and a registered block that grows or shrinks in place would hide the mistake. */
PUBLIC void *realloc(void *memory, size_t size)
{
	struct block block = measure(memory);

	if (!block.registered) {
		void *resized = allocated(NEXT(realloc)(memory, size), size);
		note_returned_pages(block);
		return resized;
	}
	void *moved = size ? malloc(size) : NULL;
	if (size && !moved)
		return NULL;
	if (moved)
		__builtin_memcpy(moved, memory, size < block.length ? size : block.length);
	free(memory);
	return moved;
}

PUBLIC int madvise(void *memory, size_t length, int advice)
{
	int saved = errno;

	if ((advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE) && is_registered(memory, length))
		HOOKS.discarding(memory, length, advice == MADV_REMOVE);
	errno = saved;
	return NEXT(madvise)(memory, length, advice);
}
