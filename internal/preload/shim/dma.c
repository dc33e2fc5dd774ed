/* Copies to and from the program's memory that survive a fault there, as package dma's do. */
#include "library.h"

#include <setjmp.h>

static __thread sigjmp_buf *recovery __attribute__((tls_model("initial-exec")));

/* The final bytes are stored last, for programs that poll the end of a message, and an aligned final word lands whole. */
static void place(char *to, const char *from, size_t length)
{
	uint64_t word;
	bool ends_with_word = length >= sizeof word && (uintptr_t)(to + length) % sizeof word == 0;
	size_t last = length - (ends_with_word ? sizeof word : 1);

	if (last) {
		__atomic_thread_fence(__ATOMIC_RELEASE); /* On arm64 these bytes could pass the end of the message before. */
		memcpy(to, from, last);
	}
	if (ends_with_word) {
		memcpy(&word, from + last, sizeof word);
		__atomic_store_n((uint64_t *)(to + last), word, __ATOMIC_RELEASE);
	} else {
		__atomic_store_n(to + last, from[last], __ATOMIC_RELEASE);
	}
}

bool sv_dma_place(void *to, const void *from, size_t length)
{
	sigjmp_buf start;

	if (sigsetjmp(start, false))
		return false;
	recovery = &start;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	place(to, from, length);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	recovery = NULL;
	return true;
}

void sv_dma_recover(const ucontext_t *context)
{
	sigjmp_buf *start = recovery;

	if (!start)
		return;
	recovery = NULL;
	pthread_sigmask(SIG_SETMASK, &context->uc_sigmask, NULL);
	siglongjmp(*start, 1);
}
