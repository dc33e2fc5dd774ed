/*
 * RDMA netlink, through which `rdma` and UCX ask about devices. The program gets a real netlink socket
 * of the family that Linux keeps for programs, so binding, options, polling and receiving need no help.
 * No kernel listens in that family, so a request is refused, and only then do we look at the call.
 */
#include "library.h"

#include <linux/netlink.h>
#include <sys/socket.h>

/* Netlink ignores SO_RCVLOWAT, so this value marks our sockets, even across exec. */
enum { MARK = 0x73766e6c };

PUBLIC int socket(int domain, int type, int protocol)
{
	bool ours = domain == AF_NETLINK && protocol == NETLINK_RDMA;
	int fd = NEXT(socket, "socket")(domain, type, ours ? NETLINK_USERSOCK : protocol);

	if (ours && fd >= 0)
		setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){MARK}, sizeof(int));
	return fd;
}

/* Gives the port of a socket of ours, or 0. */
static uint32_t port_of(int fd)
{
	struct sockaddr_nl name;
	socklen_t name_size = sizeof name, mark_size = sizeof(int);
	int mark;

	if (getsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &mark, &mark_size) || mark != MARK || getsockname(fd, (struct sockaddr *)&name, &name_size))
		return 0;
	return name.nl_family == AF_NETLINK ? name.nl_pid : 0;
}

/* Takes over a send that has been refused, and gives the result that it should have. */
static ssize_t answer(int fd, const struct iovec *parts, size_t count)
{
	uint32_t port = port_of(fd);
	size_t length = 0;

	errno = ECONNREFUSED;
	if (!port)
		return -1;
	/* The kernel has read the parts, so they are sound and fit a socket's buffer. */
	for (size_t i = 0; i < count; i++)
		length += parts[i].iov_len;
	char *request = malloc(length + 1), *end = request;
	if (!request)
		return -1;
	for (size_t i = 0; i < count; i++)
		end = mempcpy(end, parts[i].iov_base, parts[i].iov_len);
	sv_list_devices();
	int error = SV_CALL(answer_netlink, port, request, length);
	free(request);
	return sv_errno(error) ? -1 : (ssize_t)length;
}

static bool is_refused(ssize_t result) { return result < 0 && errno == ECONNREFUSED; }

PUBLIC ssize_t send(int fd, const void *data, size_t length, int flags)
{
	ssize_t result = NEXT(send, "send")(fd, data, length, flags);

	return is_refused(result) ? answer(fd, &(struct iovec){(void *)data, length}, 1) : result;
}

PUBLIC ssize_t sendto(int fd, const void *data, size_t length, int flags, __CONST_SOCKADDR_ARG to, socklen_t to_length)
{
	ssize_t result = NEXT(sendto, "sendto")(fd, data, length, flags, to, to_length);

	return is_refused(result) ? answer(fd, &(struct iovec){(void *)data, length}, 1) : result;
}

PUBLIC ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	ssize_t result = NEXT(sendmsg, "sendmsg")(fd, message, flags);

	return is_refused(result) ? answer(fd, message->msg_iov, message->msg_iovlen) : result;
}
