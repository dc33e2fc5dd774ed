/* Closes event channels under threads that an event has just woken, as rping does when it ends. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static _Atomic pid_t taker;

static int is_asleep(pid_t thread)
{
	char path[64], state = 0;

	sprintf(path, "/proc/self/task/%d/stat", thread);
	FILE *stat = fopen(path, "r");
	if (!stat || fscanf(stat, "%*d %*s %c", &state) != 1 || fclose(stat))
		exit(4);
	return state == 'S';
}

static void *take(void *channel)
{
	struct rdma_cm_event *event;
	double began = now();

	taker = gettid();
	if (!rdma_get_cm_event(channel, &event)) {
		rdma_ack_cm_event(event);
	} else if (errno != EBADF || now() - began < 1) {
		perror("rdma_get_cm_event");
		exit(1);
	}
	return NULL;
}

int main(void)
{
	struct sockaddr_in self = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };

	for (int i = 0; i < 100; i++) {
		struct rdma_event_channel *channel = rdma_create_event_channel();
		struct rdma_cm_id *id;
		pthread_t thread;

		taker = 0;
		if (!channel || rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) || pthread_create(&thread, NULL, take, channel))
			return 2;
		/* A thread that made its call only after the closing would be using freed memory. */
		do
			usleep(10000);
		while (!taker || !is_asleep(taker));
		if (rdma_resolve_addr(id, NULL, (struct sockaddr *)&self, 1000) || rdma_destroy_id(id))
			return 3;
		rdma_destroy_event_channel(channel);
	}
	return 0;
}
