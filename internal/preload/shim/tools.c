/*
 * What valgrind and the sanitizers must be told. They can't follow Go's stacks, heap or locks, so
 * they are asked to look away from the engine, as they do from the kernel and from a card.
 */
#include "library.h"

#define WEAK __attribute__((weak, visibility("default")))

WEAK void AnnotateIgnoreReadsBegin(const char *file, int line);
WEAK void AnnotateIgnoreReadsEnd(const char *file, int line);
WEAK void __tsan_acquire(const void *object);
WEAK void __tsan_release(const void *object);
WEAK void __lsan_ignore_object(const void *memory);

/* AddressSanitizer otherwise refuses to start behind a preload. */
PUBLIC const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

/* The engine's threads would otherwise forbid a forked child to start any. */
PUBLIC const char *__tsan_default_options(void) { return "die_after_fork=0"; }

unsigned sv_tools;

enum { RUNNING_ON_VALGRIND = 0x1001, REGISTER_STACK = 0x1501, CHANGE_ERROR_DISABLEMENT = 0x1801 };

/* Valgrind takes rotations that add up to nothing as the start of a request. A processor ignores it, and gives 0. */
static uintptr_t ask_valgrind(uintptr_t request, uintptr_t first, uintptr_t second)
{
	volatile uintptr_t words[6] = {request, first, second};
#if defined(__x86_64__)
	uintptr_t answer = 0;
	__asm__ volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi; xchgq %%rbx, %%rbx"
			 : "+d"(answer) : "a"(words) : "cc", "memory");
#else
	register uintptr_t answer __asm__("x3") = 0;
	register volatile uintptr_t *block __asm__("x4") = words;
	__asm__ volatile("ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61; orr x10, x10, x10"
			 : "+r"(answer) : "r"(block) : "cc", "memory");
#endif
	return answer;
}

void sv_tools_find(void)
{
	if (ask_valgrind(RUNNING_ON_VALGRIND, 0, 0))
		sv_tools |= SV_VALGRIND;
	if (__tsan_acquire)
		sv_tools |= SV_THREAD_SANITIZER;
}

void sv_tools_enter(void)
{
	ask_valgrind(CHANGE_ERROR_DISABLEMENT, 1, 0);
	if (sv_tools & SV_THREAD_SANITIZER)
		AnnotateIgnoreReadsBegin(__FILE__, __LINE__); /* it covers writes too */
}

void sv_tools_leave(void)
{
	ask_valgrind(CHANGE_ERROR_DISABLEMENT, -1, 0);
	if (sv_tools & SV_THREAD_SANITIZER)
		AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
}

void sv_tools_start_thread(void) { sv_tools_enter(); }

/* ThreadSanitizer starts one beside the first that it sees made. */
unsigned sv_tools_threads(void) { return sv_tools & SV_THREAD_SANITIZER ? 1 : 0; }

/* Memcheck would otherwise take a switch to a goroutine for a huge frame, and forget what lies between the two stacks. */
void sv_tools_note_stacks(void *memory, size_t length) { ask_valgrind(REGISTER_STACK, (uintptr_t)memory, (uintptr_t)memory + length - 1); }

void sv_tools_keep(void *memory)
{
	if (__lsan_ignore_object)
		__lsan_ignore_object(memory);
}

void sv_tools_release(const void *object) { __tsan_release(object); }
void sv_tools_acquire(const void *object) { __tsan_acquire(object); }

char sv_order_of_receives, sv_order_of_events;
