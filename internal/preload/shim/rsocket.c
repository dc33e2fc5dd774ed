/* The calls of rsockets that may wait. The protocol is the engine's. */
#include "library.h"

#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/select.h>

/* How often a call looks again before it sleeps. */
enum { SPINS = 20 };

static void unwatch(void *watch)
{
	if (*(int *)watch >= 0)
		SV_CALL(rsocket_unwatch, *(int *)watch);
	*(int *)watch = -1;
}

/* Returns 0 once the socket may have one of the events, or an errno. */
static int await(int fd, short events, bool *ready)
{
	struct pollfd wanted = {fd, events}, other = {-1};
	int watch = -1, error = 0;

	for (int spin = 0; spin <= SPINS && !error && !wanted.revents && other.fd < 0; spin++)
		error = SV_CALL(rsocket_poll, &wanted, &other, 1, spin == SPINS ? &watch : NULL);
	*ready = wanted.revents;
	pthread_cleanup_push(unwatch, &watch);
	if (other.fd >= 0)
		error = SV_REFUSE(EBADF, "the rsocket has been closed");
	else if (watch >= 0)
		error = sv_wait(watch);
	pthread_cleanup_pop(true);
	return error;
}

/* Returns 0 once the socket has one of the events, or an errno. */
static int await_ready(int fd, short events)
{
	bool ready = false;
	int error = 0;

	while (!ready && !error)
		error = await(fd, events, &ready);
	return error;
}

PUBLIC int rsocket(int domain, int type, int protocol)
{
	int fd;

	if ((domain != AF_INET && domain != AF_INET6) || (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) != SOCK_STREAM ||
	    (protocol && protocol != IPPROTO_TCP))
		return sv_status(SV_REFUSE(EOPNOTSUPP, "softverbs has stream rsockets over IPv4 and IPv6 only"));
	return sv_status(SV_CALL(rsocket_open, domain, type & SOCK_NONBLOCK, &fd)) ?: fd;
}

PUBLIC int raccept(int fd, struct sockaddr *addr, socklen_t *length)
{
	int accepted = -1, error;

	for (;;) {
		error = SV_CALL(rsocket_accept, fd, &accepted);
		if (error != SV_MUST_WAIT)
			break;
		error = await_ready(fd, POLLIN);
		if (error)
			break;
	}
	if (!error && addr && length)
		rgetpeername(accepted, addr, length);
	return sv_status(error) ?: accepted;
}

PUBLIC int rconnect(int fd, struct sockaddr *addr, socklen_t length)
{
	int error = SV_CALL(rsocket_connect, fd, addr);

	if (error != SV_MUST_WAIT)
		return sv_status(error);
	error = await_ready(fd, POLLOUT);
	if (error)
		return sv_status(error);
	rgetsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
	return sv_status(sv_explained(error));
}

/* This waits for the peer to have the data, since no kernel will deliver it after an exit. */
PUBLIC int rshutdown(int fd, int how)
{
	short drained;

	return sv_status(SV_CALL(rsocket_shutdown, fd, how, &drained) ?: await_ready(fd, drained));
}

PUBLIC int rclose(int fd)
{
	short drained;

	/* A socket that isn't connected has nothing to wait for. */
	if (!SV_CALL(rsocket_shutdown, fd, SV_SHUT_FOR_CLOSE, &drained))
		while (await_ready(fd, drained) == EINTR)
			;
	return sv_status(SV_CALL(rsocket_close, fd));
}

static ssize_t transfer(int fd, int direction, const struct iovec *list, size_t count, int flags, uint64_t offset)
{
	bool receiving = direction == SV_RECEIVE;
	size_t total = 0, done = 0;
	int error = 0;

	for (size_t within = 0; count && !error;) {
		size_t left = list->iov_len - within;
		done = 0;
		error = SV_CALL(rsocket_transfer, fd, direction, (char *)list->iov_base + within, left, flags, offset + total, &done);
		total += done;
		within += done;
		if (error == SV_MUST_WAIT)
			error = await_ready(fd, receiving ? POLLIN : POLLOUT);
		else if (receiving && left && (!done || flags & MSG_PEEK))
			break;
		if (within == list->iov_len) {
			list++;
			count--;
			within = 0;
		}
		if (receiving && total && !(flags & MSG_WAITALL))
			flags |= MSG_DONTWAIT;
	}
	return total ? (ssize_t)total : sv_status(error);
}

#define ONE(data, length) &(struct iovec){(void *)(data), length}, 1

PUBLIC ssize_t rrecv(int fd, void *data, size_t length, int flags) { return transfer(fd, SV_RECEIVE, ONE(data, length), flags, 0); }
PUBLIC ssize_t rread(int fd, void *data, size_t length) { return rrecv(fd, data, length, 0); }
PUBLIC ssize_t rsend(int fd, const void *data, size_t length, int flags) { return transfer(fd, SV_SEND, ONE(data, length), flags, 0); }
PUBLIC ssize_t rwrite(int fd, const void *data, size_t length) { return rsend(fd, data, length, 0); }
PUBLIC size_t riowrite(int fd, const void *data, size_t length, off_t offset, int flags) { return transfer(fd, SV_WRITE_AT, ONE(data, length), flags, offset); }

static ssize_t transfer_list(int fd, int direction, const struct iovec *list, int count)
{
	if (count < 0)
		return sv_status(SV_REFUSE(EINVAL, "the count of buffers is negative"));
	return transfer(fd, direction, list, count, 0, 0);
}

PUBLIC ssize_t rreadv(int fd, const struct iovec *list, int count) { return transfer_list(fd, SV_RECEIVE, list, count); }
PUBLIC ssize_t rwritev(int fd, const struct iovec *list, int count) { return transfer_list(fd, SV_SEND, list, count); }

PUBLIC ssize_t rrecvfrom(int fd, void *data, size_t length, int flags, struct sockaddr *from, socklen_t *from_length)
{
	ssize_t got = rrecv(fd, data, length, flags);

	if (got > 0 && from)
		rgetpeername(fd, from, from_length);
	return got;
}

PUBLIC ssize_t rsendto(int fd, const void *data, size_t length, int flags, const struct sockaddr *to, socklen_t to_length)
{
	if (to || to_length)
		return sv_status(SV_REFUSE(EISCONN, "a stream takes no destination"));
	return rsend(fd, data, length, flags);
}

PUBLIC ssize_t rrecvmsg(int fd, struct msghdr *message, int flags)
{
	message->msg_controllen = 0;
	message->msg_flags = 0;
	return transfer(fd, SV_RECEIVE, message->msg_iov, message->msg_iovlen, flags, 0);
}

PUBLIC ssize_t rsendmsg(int fd, const struct msghdr *message, int flags)
{
	if (message->msg_controllen)
		return sv_status(SV_REFUSE(EOPNOTSUPP, "rsockets carry no control messages"));
	return transfer(fd, SV_SEND, message->msg_iov, message->msg_iovlen, flags, 0);
}

/* Memory that the peer doesn't write needs no mapping. */
PUBLIC off_t riomap(int fd, void *data, size_t length, int protection, int flags, off_t offset)
{
	if (protection & ~PROT_WRITE)
		return sv_status(SV_REFUSE(EINVAL, "the protection must be PROT_WRITE or none"));
	if (offset == -1)
		offset = (uintptr_t)data;
	return sv_status(protection ? SV_CALL(rsocket_map, fd, data, length, offset) : 0) ?: offset;
}

PUBLIC int rfcntl(int fd, int command, int argument)
{
	if (command == F_GETFD || command == F_SETFD)
		return fcntl(fd, command, argument);
	if (command != F_GETFL && command != F_SETFL)
		return sv_status(SV_REFUSE(EOPNOTSUPP, "an rsocket has only descriptor flags and status flags"));
	return sv_status(SV_CALL(rsocket_flags, fd, command == F_SETFL, &argument)) ?: command == F_GETFL ? argument : 0;
}

static int64_t milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* One round of rpoll. others has room for the watch behind the descriptors. */
static int poll_once(struct pollfd *fds, struct pollfd *others, nfds_t count, int timeout)
{
	int watch = -1, result;

	if (sv_status(SV_CALL(rsocket_poll, fds, others, count, timeout ? &watch : NULL)))
		return -1;
	others[count] = (struct pollfd){watch, POLLIN};
	pthread_cleanup_push(unwatch, &watch);
	result = poll(others, count + 1, watch >= 0 ? timeout : 0) < 0 ? errno : 0;
	pthread_cleanup_pop(true);
	if (sv_status(result))
		return -1;
	for (nfds_t i = 0; i < count; i++) {
		fds[i].revents |= others[i].revents;
		result += fds[i].revents != 0;
	}
	return result;
}

PUBLIC int rpoll(struct pollfd *fds, nfds_t count, int timeout)
{
	struct pollfd *others = calloc(count + 1, sizeof *others);
	int64_t end = milliseconds() + timeout;
	int ready = others ? 0 : -1;

	for (int round = 0, left = timeout; !ready; round++) {
		ready = poll_once(fds, others, count, round < SPINS ? 0 : left);
		if (timeout > 0)
			left = end - milliseconds();
		if (timeout >= 0 && left <= 0)
			break;
	}
	free(others);
	return ready;
}

/* Rounds up. A time too long for rpoll, over 24 days, has no limit. */
static int poll_timeout(const struct timeval *timeout)
{
	if (!timeout || timeout->tv_sec > INT_MAX)
		return -1;
	int64_t whole = timeout->tv_sec * 1000 + timeout->tv_usec / 1000 + (timeout->tv_usec % 1000 != 0);
	return whole > INT_MAX ? -1 : whole;
}

PUBLIC int rselect(int count, fd_set *reads, fd_set *writes, fd_set *errors, struct timeval *timeout)
{
	const short asked[] = {POLLIN, POLLOUT, POLLPRI}, told[] = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};
	fd_set *sets[] = {reads, writes, errors};
	struct pollfd fds[FD_SETSIZE];
	int ready = 0;

	if (count < 0 || count > FD_SETSIZE || (timeout && (timeout->tv_sec < 0 || timeout->tv_usec < 0)))
		return sv_status(SV_REFUSE(EINVAL, "the count or the timeout is out of range"));
	for (int fd = 0; fd < count; fd++) {
		fds[fd] = (struct pollfd){-1};
		for (int set = 0; set < 3; set++)
			if (sets[set] && FD_ISSET(fd, sets[set]))
				fds[fd] = (struct pollfd){fd, fds[fd].events | asked[set]};
	}
	if (rpoll(fds, count, poll_timeout(timeout)) < 0)
		return -1;
	for (int fd = 0; fd < count; fd++)
		if (fds[fd].revents & POLLNVAL)
			return sv_status(SV_REFUSE(EBADF, "a descriptor in a set is not open"));
	for (int fd = 0; fd < count; fd++)
		for (int set = 0; set < 3; set++)
			if (fds[fd].events & asked[set] && fds[fd].revents & told[set])
				ready++;
			else if (sets[set])
				FD_CLR(fd, sets[set]);
	return ready;
}
