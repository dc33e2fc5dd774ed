/*
 * A new descriptor gets the lowest free number, and the engine's threads hold that until they have moved
 * it high. Meanwhile the program must not close the number, which it takes to be free, nor open a file
 * and expect that number, as after close(0). So the two sides take turns, and many of one side may go at once.
 */
#include "library.h"

enum {
	PAUSE_NANOSECONDS = 20000,
	/* A call of the program's that takes this long is blocked, and already has its number. */
	ENGINE_PATIENCE = 50 * MILLISECOND,
	/* A debugger may have stopped the engine's thread. */
	PROGRAM_PATIENCE = 1000 * MILLISECOND,
};

/* How many of the engine's threads hold low numbers, or are waiting to. Accessed atomically. */
static unsigned borrowers;

/*
 * The low half counts the program's calls under way. The high half is an era, which ends when the engine
 * writes those calls off: one may block for ever, or its thread may be cancelled. Accessed atomically.
 */
static uint64_t calls;
#define ERA(word) ((word) >> 32)
#define CALLS(word) ((uint32_t)(word))

/* Unlike nanosleep, this is no cancellation point. */
static void pause_briefly(void)
{
	int saved = errno;

	sv_next_syscall(SYS_nanosleep, &(struct timespec){0, PAUSE_NANOSECONDS}, NULL);
	errno = saved;
}

void sv_numbers_borrow(void)
{
	uint64_t word;

	__atomic_fetch_add(&borrowers, 1, __ATOMIC_SEQ_CST);
	int64_t limit = sv_now() + ENGINE_PATIENCE;
	while (CALLS(word = __atomic_load_n(&calls, __ATOMIC_SEQ_CST))) {
		if (sv_now() < limit)
			pause_briefly();
		else
			__atomic_compare_exchange_n(&calls, &word, (ERA(word) + 1) << 32, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	}
}

void sv_numbers_return(void) { __atomic_fetch_sub(&borrowers, 1, __ATOMIC_SEQ_CST); }

/* The child of a vfork or of a bare clone has a table of its own. */
static bool must_wait(void) { return __atomic_load_n(&borrowers, __ATOMIC_SEQ_CST) && !sv_thread.inside && sv_is_own_process(); }

uint32_t sv_numbers_enter(void)
{
	int64_t limit = 0;

	for (;;) {
		uint32_t era = ERA(__atomic_fetch_add(&calls, 1, __ATOMIC_SEQ_CST));
		if (!must_wait())
			return era;
		if (!limit)
			limit = sv_now() + PROGRAM_PATIENCE;
		if (sv_now() >= limit)
			return era;
		sv_numbers_leave(era);
		pause_briefly();
	}
}

void sv_numbers_leave(uint32_t era)
{
	uint64_t word = __atomic_load_n(&calls, __ATOMIC_SEQ_CST);

	while (ERA(word) == era && !__atomic_compare_exchange_n(&calls, &word, word - 1, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
		;
}

void sv_numbers_forked(void)
{
	borrowers = 0;
	calls = (ERA(calls) + 1) << 32;
}
