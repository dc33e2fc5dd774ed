/*
 * How a call fails. Every errno reaches the program through sv_errno, sv_status or sv_pointer, so
 * --explain misses none: the engine explains its own, SV_REFUSE those of the shim, and any other is
 * named with its call.
 */
#pragma once

/* Prints why a call fails, if the user has asked and *printed is still low. Returns the errno. */
__attribute__((cold)) int sv_explain(int error, const char *call, const char *reason, unsigned *printed);

/* Gives an errno, and explains it. Each place that refuses does so only the first few times. */
#define SV_REFUSE(error, reason) ({ \
	static unsigned sv_printed; \
	sv_explain(error, __func__, reason, &sv_printed); \
})

/* Gives an errno that has been explained already, or is an ordinary answer. */
static inline int sv_explained(int error) { return __builtin_expect(error, 0) ? (sv_thread.explained = error) : 0; }

/* The three ways in which the ABI reports an errno. A constant one must come with its reason. */
#define sv_errno(error) ({ \
	_Static_assert(!SV_IS_CONSTANT(error), "give this errno its reason with SV_REFUSE"); \
	int sv_failure = (error); \
	if (__builtin_expect(sv_failure, 0)) { \
		if (sv_thread.explained != sv_failure && sv_failure != EINTR && sv_failure != EAGAIN) \
			SV_REFUSE(sv_failure, NULL); \
		sv_thread.explained = 0; \
		errno = sv_failure; \
	} \
	sv_failure; \
})
#define sv_status(error) (sv_errno(error) ? -1 : 0)
#define sv_pointer(error, object) (sv_errno(error) ? NULL : (void *)(object))

/* Only a constant times 0 is a null pointer, which takes the type of the other branch. */
#define SV_IS_CONSTANT(value) _Generic(1 ? (void *)((value) * 0L) : (int *)0, int *: 1, default: 0)
