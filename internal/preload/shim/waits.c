/*
 * The calls in which an event loop sleeps. A thread that has armed a CQ makes the device's progress
 * while it is in one, so that a message wakes it directly. internal/device/attend.go decides how.
 */
#include "library.h"

#include <sys/epoll.h>

enum {
	/* A longer list is left to the progress thread. */
	MAX_WATCHED = 256,
	FOREVER = -1,
};

/* One call of the program's. */
struct wait {
	/* Runs the call with another timeout. */
	int (*call)(const struct wait *wait, int64_t timeout);
	/* What it sleeps on. For epoll that is the set's own descriptor. */
	struct pollfd *fds;
	nfds_t count;
	const sigset_t *mask;
	struct epoll_event *events;
	int max_events;
};

static int poll_for(struct pollfd *fds, nfds_t count, int64_t timeout, const sigset_t *mask)
{
	struct timespec limit = {timeout / NANOSECONDS, timeout % NANOSECONDS};

	return NEXT(ppoll, "ppoll")(fds, count, timeout == FOREVER ? NULL : &limit, mask);
}

static int call_poll(const struct wait *wait, int64_t timeout) { return poll_for(wait->fds, wait->count, timeout, wait->mask); }

static int call_epoll(const struct wait *wait, int64_t timeout)
{
	int milliseconds = timeout == FOREVER ? -1 : (timeout + MILLISECOND - 1) / MILLISECOND;

	return NEXT(epoll_pwait, "epoll_pwait")(wait->fds[0].fd, wait->events, wait->max_events, milliseconds, wait->mask);
}

/* Returns false if a signal has ended the sleep. Any other failure is left for the program's own call to meet. */
static bool sleep_beside(const struct wait *wait, int link, int64_t timeout)
{
	struct pollfd watched[wait->count + 1];

	memcpy(watched, wait->fds, wait->count * sizeof *watched);
	watched[wait->count] = (struct pollfd){link, POLLIN};
	return poll_for(watched, wait->count + 1, timeout, wait->mask) >= 0 || errno != EINTR;
}

static int attend(const struct wait *wait, int64_t timeout)
{
	int64_t end = timeout > 0 ? sv_now() + timeout : 0, left = timeout;
	unsigned handlers_before = sv_thread.handlers_run;
	struct sv_attendance attendance = {0};
	bool interrupted = false;
	int saved = errno;

	while (!SV_CALL(attend, &attendance) && attendance.next != SV_LEAVE) {
		if (attendance.next == SV_SLEEP) {
			interrupted = !sleep_beside(wait, attendance.fd, left != FOREVER && left < attendance.timeout ? left : attendance.timeout);
			continue;
		}
		errno = saved;
		int ready = wait->call(wait, 0);
		if (ready)
			return ready;
		if (interrupted || sv_thread.handlers_run != handlers_before)
			break;
		if (timeout != FOREVER && (left = end - sv_now()) <= 0)
			return 0;
	}
	if (interrupted || sv_thread.handlers_run != handlers_before) {
		errno = EINTR;
		return -1;
	}
	errno = saved;
	return wait->call(wait, left);
}

/* The tools would only be slowed by the spinning. */
static bool attends(void) { return sv_thread.armed_in == sv_process.generation && !sv_thread.inside && !sv_tools; }

static int64_t from_milliseconds(int timeout) { return timeout < 0 ? FOREVER : timeout * MILLISECOND; }

PUBLIC int epoll_pwait(int set, struct epoll_event *events, int max_events, int timeout, const sigset_t *mask)
{
	if (!attends())
		return NEXT(epoll_pwait, "epoll_pwait")(set, events, max_events, timeout, mask);
	return attend(&(struct wait){call_epoll, &(struct pollfd){set, POLLIN}, 1, mask, events, max_events}, from_milliseconds(timeout));
}

PUBLIC int epoll_wait(int set, struct epoll_event *events, int max_events, int timeout)
{
	if (!attends())
		return NEXT(epoll_wait, "epoll_wait")(set, events, max_events, timeout);
	return epoll_pwait(set, events, max_events, timeout, NULL);
}

PUBLIC int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	if (!attends() || !count || count > MAX_WATCHED)
		return NEXT(poll, "poll")(fds, count, timeout);
	return attend(&(struct wait){call_poll, fds, count}, from_milliseconds(timeout));
}

PUBLIC int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *limit, const sigset_t *mask)
{
	enum { LONGEST_SECONDS = 1 << 30 };
	bool is_usual = !limit || ((uint64_t)limit->tv_sec < LONGEST_SECONDS && (uint64_t)limit->tv_nsec < NANOSECONDS);

	if (!attends() || !count || count > MAX_WATCHED || !is_usual)
		return NEXT(ppoll, "ppoll")(fds, count, limit, mask);
	return attend(&(struct wait){call_poll, fds, count, mask}, limit ? limit->tv_sec * NANOSECONDS + limit->tv_nsec : FOREVER);
}
