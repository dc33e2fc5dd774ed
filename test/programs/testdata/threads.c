/* threads N: each of N threads writes to itself for half a second, through one domain and region. */
#include "loopback.h"

#include <pthread.h>
#include <time.h>

enum { SIZE = 64 << 10, MOST_THREADS = 8 };

static char memory[MOST_THREADS][2][SIZE];
static struct ibv_qp *qps[MOST_THREADS];
static struct ibv_mr *region;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void *write_to_self(void *argument)
{
	long thread = (long)argument, writes = 0;
	char *from = memory[thread][0], *to = memory[thread][1];

	memset(from, 'a' + thread, SIZE);
	for (double end = now() + 0.5; now() < end; writes++) {
		from[SIZE - 1] = writes;
		CHECK(!write_status(qps[thread], (struct ibv_sge){(uintptr_t)from, SIZE, region->lkey}, to, region->rkey));
		CHECK(to[SIZE - 1] == (char)writes);
	}
	CHECK(!memcmp(from, to, SIZE));
	return (void *)writes;
}

int main(int argc, char **argv)
{
	long count = argc == 2 ? atoi(argv[1]) : 0, writes = 0, shards = 0;
	pthread_t threads[MOST_THREADS];
	char slots[256] = {0};

	CHECK(count > 0 && count <= MOST_THREADS);
	struct ibv_pd *pd = ibv_alloc_pd(open_first());
	CHECK((region = ibv_reg_mr(pd, memory, sizeof memory, ALL_ACCESS)));
	for (long i = 0; i < count; i++) {
		qps[i] = loopback_in(pd);
		shards += !slots[qps[i]->qp_num >> 16]++;
	}
	double start = now();
	for (long i = 0; i < count; i++)
		CHECK(!pthread_create(&threads[i], NULL, write_to_self, (void *)i));
	for (long i = 0; i < count; i++) {
		void *done;
		CHECK(!pthread_join(threads[i], &done));
		writes += (long)done;
	}
	printf("%.2f Gb/s on %ld shards\n", writes * SIZE * 8 / 1e9 / (now() - start), shards);
}
