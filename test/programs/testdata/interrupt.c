/* ibv_get_cq_event polls for a moment before it sleeps, and must behave as a read does meanwhile. */
#include "loopback.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

enum { ROUNDS = 20 };

static struct ibv_comp_channel *channel;
static volatile sig_atomic_t signals;

static void count(int signal) { signals++; }

static int wait_for_event(void)
{
	struct ibv_cq *cq;
	void *context;

	return ibv_get_cq_event(channel, &cq, &context);
}

static void *cancel_and_wait(void *unused)
{
	pthread_cancel(pthread_self());
	wait_for_event();
	return NULL;
}

int main(void)
{
	int lost = 0;
	pthread_t thread;
	void *result;

	CHECK((channel = ibv_create_comp_channel(open_first())));
	CHECK(!sigaction(SIGALRM, &(struct sigaction){.sa_handler = count}, NULL));
	for (int round = 0; round < ROUNDS; round++) {
		signals = 0;
		/* The repeat ends the wait if the first signal doesn't, as when it comes before the call. */
		setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 60, .it_interval.tv_usec = 50000}, NULL);
		CHECK(wait_for_event() == -1 && errno == EINTR);
		setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
		lost += signals > 1;
	}
	CHECK(lost < ROUNDS / 2);
	CHECK(!pthread_create(&thread, NULL, cancel_and_wait, NULL) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
}
