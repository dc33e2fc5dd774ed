/* rselect's limits: a closed descriptor, a negative time, and one too long for an int of milliseconds. */
#include "check.h"

#include <errno.h>
#include <pthread.h>
#include <rdma/rsocket.h>

static int ends[2];

static void *write_later(void *unused)
{
	usleep(100000);
	CHECK(write(ends[1], "", 1) == 1);
	return NULL;
}

int main(void)
{
	pthread_t thread;
	fd_set set;

	CHECK(!rselect(0, NULL, NULL, NULL, &(struct timeval){0}) && !pipe(ends));
	FD_ZERO(&set);
	FD_SET(ends[0], &set);
	CHECK(!pthread_create(&thread, NULL, write_later, NULL));
	CHECK(rselect(ends[0] + 1, &set, NULL, NULL, &(struct timeval){.tv_sec = 1 << 29}) == 1);
	CHECK(rselect(ends[0] + 1, &set, NULL, NULL, &(struct timeval){.tv_sec = -1}) == -1 && errno == EINVAL);
	close(ends[0]);
	CHECK(rselect(ends[0] + 1, &set, NULL, NULL, NULL) == -1 && errno == EBADF);
	return 0;
}
