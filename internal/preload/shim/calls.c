/* The functions that only pass their arguments to the engine, and the two ways of waiting for it. */
#include "library.h"

#include <fcntl.h>

/* Destroying an object waits until another thread has acknowledged its events. */
#define SV_CALL_ACKNOWLEDGED(name, ...) ({ \
	int outcome; \
	sv_happens_before(&sv_order_of_events); \
	while ((outcome = SV_CALL(name, __VA_ARGS__)) == SV_UNACKNOWLEDGED) \
		usleep(200); \
	outcome; \
})

#define SV_ENTRY(name, parameters)
#define SV_ERRNO(scope, name, parameters, arguments) \
	int name parameters { return sv_errno(SV_CALL_ACKNOWLEDGED(name, SV_LIST arguments)); }
#define SV_STATUS(scope, name, parameters, arguments) \
	int name parameters { return sv_status(SV_CALL_ACKNOWLEDGED(name, SV_LIST arguments)); }
#define SV_POINTER(scope, type, name, parameters, arguments) \
	type *name parameters \
	{ \
		type *result = NULL; \
		int error = SV_CREATE(name, &result, SV_LIST arguments); \
		return sv_pointer(error, result); \
	}
#include "entries.h"

/* Waits as a read of the descriptor would, but takes nothing from it. */
int sv_go_on_waiting(int fd)
{
	struct pollfd watched = {fd, POLLIN};
	int flags = fcntl(fd, F_GETFL);

	if (flags < 0)
		return errno;
	if (flags & O_NONBLOCK)
		return EAGAIN;
	/* The engine may have begun the wait, and a signal that came then has ended it too. */
	while (!sv_thread.interrupted) {
		if (poll(&watched, 1, -1) >= 0) /* This is the one in waits.c. */
			return 0;
		if (errno != EINTR)
			return errno;
	}
	return EINTR;
}

int sv_wait(int fd)
{
	sv_thread.interrupted = false;
	return sv_go_on_waiting(fd);
}

/*
 * The channel was closed under a call. One that had waited goes on waiting, as in the kernel. Any
 * other may have begun before the closing too, so its program gets time to exit before the error.
 */
int sv_outlast_channel(bool waited)
{
	enum { MAX_SECONDS_TO_END = 10 };

	if (waited) {
		pause();
		return errno;
	}
	sleep(1);
	for (int second = 0; second < MAX_SECONDS_TO_END && sv_is_ending(); second++)
		sleep(1);
	return EBADF;
}
