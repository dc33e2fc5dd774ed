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

void sv_tools_find(void)
{
	if (sv_valgrind_find())
		sv_tools |= SV_VALGRIND;
	if (__tsan_acquire)
		sv_tools |= SV_THREAD_SANITIZER;
	if (__lsan_ignore_object)
		sv_tools |= SV_LEAK_SANITIZER;
	if (sv_getenv("SOFTVERBS_CHECK") && *sv_getenv("SOFTVERBS_CHECK"))
		sv_tools |= SV_CHECKER;
	if (sv_getenv("SOFTVERBS_FAULTS") && strcasestr(sv_getenv("SOFTVERBS_FAULTS"), "fail"))
		sv_tools |= SV_FAILING_CALLS;
}

/* The tools can't unwind through Go. So an object is freed once the call has left it, where a report can show who destroyed it. */
static __thread void *freed_later;
static __thread bool is_engine_thread;

void sv_runtime_free(void *memory)
{
	if (!sv_tools || is_engine_thread || !sv_thread.inside) {
		free(memory);
		return;
	}
	free(freed_later);
	freed_later = memory;
}

void sv_tools_enter(void)
{
	sv_valgrind_report_errors(false);
	if (sv_tools & SV_THREAD_SANITIZER)
		AnnotateIgnoreReadsBegin(__FILE__, __LINE__); /* it covers writes too */
	if (sv_tools & SV_CHECKER && !is_engine_thread)
		sv_stacks_capture();
}

void sv_tools_leave(void)
{
	free(freed_later);
	freed_later = NULL;
	sv_valgrind_report_errors(true);
	if (sv_tools & SV_THREAD_SANITIZER)
		AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
}

void sv_tools_start_thread(void)
{
	is_engine_thread = true;
	sv_tools_enter();
	sv_valgrind_add_thread();
}

void sv_tools_end_thread(void)
{
	sv_valgrind_remove_thread();
	sv_tools_leave();
}

/* ThreadSanitizer starts one beside the first that it sees made. */
unsigned sv_tools_threads(void) { return sv_tools & SV_THREAD_SANITIZER ? 1 : 0; }

void sv_tools_keep(void *memory)
{
	if (__lsan_ignore_object)
		__lsan_ignore_object(memory);
}

void sv_tools_release(const void *object) { __tsan_release(object); }
void sv_tools_acquire(const void *object) { __tsan_acquire(object); }

char sv_order_of_receives, sv_order_of_events;
