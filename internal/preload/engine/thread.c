//go:build cgo

/*
 * Go unblocks some signals, SIGCHLD among them, on each of its threads, where a program that takes
 * them by signalfd or sigwait would lose them. So each thread starts with a SIGURG pending. It
 * arrives at the very moment that Go unblocks them, and the C library's handler blocks them again.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>

#include "boundary.h"

struct start {
	void *(*run)(void *);
	void *argument;
};

static void *announce(void *allocated)
{
	struct start start = *(struct start *)allocated;

	free(allocated);
	pthread_sigqueue(pthread_self(), SIGURG, (union sigval){.sival_int = SV_ENGINE_THREAD});
	return start.run(start.argument);
}

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

__attribute__((visibility("hidden")))
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *), void *argument)
{
	struct start *start = malloc(sizeof *start);

	if (!start)
		return EAGAIN;
	*start = (struct start){run, argument};
	int error = __real_pthread_create(thread, attr, announce, start);
	if (error)
		free(start);
	return error;
}
