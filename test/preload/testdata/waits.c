/* A thread that sleeps in poll or epoll_wait makes the device's progress there, and must not notice. */
#include "rig.h"

#include <dirent.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/time.h>

static struct rig r;
static int set;

/* Waits for the channel in the way that the argument names. */
static int wait_for(int milliseconds, const sigset_t *mask)
{
	struct pollfd channel = {r.channel->fd, POLLIN};
	struct timespec limit = {milliseconds / 1000, milliseconds % 1000 * 1000000};
	struct epoll_event event;

	if (!strcmp(argument, "epoll"))
		return mask ? epoll_pwait(set, &event, 1, milliseconds, mask) : epoll_wait(set, &event, 1, milliseconds);
	return mask ? ppoll(&channel, 1, milliseconds < 0 ? NULL : &limit, mask) : poll(&channel, 1, milliseconds);
}

/* Leaves the CQ empty and armed, and the device active. */
static void round_trip(void)
{
	post(&r, IBV_WR_RDMA_WRITE, 0);
	CHECK(wait_for(30000, NULL) == 1);
	ibv_ack_cq_events(take_event(r.channel), 1);
	succeeds(r.sender_cq);
	CHECK(!ibv_req_notify_cq(r.sender_cq, 0));
}

static void start(void)
{
	r = RIG();
	set = epoll_create1(0);
	CHECK(!epoll_ctl(set, EPOLL_CTL_ADD, r.channel->fd, &(struct epoll_event){EPOLLIN}));
	CHECK(!ibv_req_notify_cq(r.sender_cq, 0));
	for (int i = 0; i < 100; i++)
		round_trip();
}

CASE(timeouts)
{
	start();
	for (int milliseconds = 0; milliseconds <= 32; milliseconds = 2 * milliseconds + 1) {
		round_trip();
		double before = seconds();
		errno = ENOTTY;
		CHECK(wait_for(milliseconds, NULL) == 0 && errno == ENOTTY);
		CHECK(seconds() - before >= milliseconds / 1e3);
	}
}

/* A post may be held back while an event waits, but not until the program's next call. */
CASE(a_post_leaves_though_an_event_is_left_waiting)
{
	volatile char *target;

	start();
	post(&r, IBV_WR_RDMA_WRITE, 0);
	CHECK(wait_for(30000, NULL) == 1);
	target = r.far->addr;
	*(char *)r.near->addr = 'x';
	post(&r, IBV_WR_RDMA_WRITE, 0);
	for (double deadline = seconds() + 30; *target != 'x'; usleep(1000))
		CHECK(seconds() < deadline);
}

/* A program that spins on a CQ which it has armed still gets its completion. */
CASE(an_armed_cq_can_be_polled)
{
	start();
	post(&r, IBV_WR_RDMA_WRITE, 0);
	succeeds(r.sender_cq);
	CHECK(wait_for(0, NULL) == 1);
}

static void ignore(int signal) {}

/* Even SA_RESTART doesn't restart these calls. The signals meet the spinning, the sleep beside the link, and the sleep after it. */
CASE(signals)
{
	start();
	CHECK(!sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, NULL));
	sigset_t alarm_only, none;
	sigemptyset(&none);
	sigemptyset(&alarm_only);
	sigaddset(&alarm_only, SIGALRM);
	CHECK(!sigprocmask(SIG_BLOCK, &alarm_only, NULL));
	for (int microseconds = 1; microseconds < 50000; microseconds *= 3) {
		round_trip();
		CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = microseconds}, NULL));
		CHECK(wait_for(-1, &none) == -1 && errno == EINTR);
	}
	CHECK(!sigprocmask(SIG_UNBLOCK, &alarm_only, NULL));
	round_trip();
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 100000}, {0, 2000}}, NULL));
	CHECK(wait_for(-1, NULL) == -1 && errno == EINTR);
}

static void *wait_for_ever(void *unused)
{
	round_trip();
	wait_for(-1, NULL);
	return NULL;
}

CASE(cancellation)
{
	pthread_t waiter;
	void *result;

	start();
	CHECK(!pthread_create(&waiter, NULL, wait_for_ever, NULL));
	usleep(5000);
	while (ibv_poll_cq(r.receiver_cq, 1, &(struct ibv_wc){0}))
		;
	CHECK(!pthread_cancel(waiter) && !pthread_join(waiter, &result) && result == PTHREAD_CANCELED);
	/* Nobody polls or waits now, so the progress thread must have taken over. */
	memcpy(r.near->addr, "after", 6);
	CHECK(!try_post(&r, IBV_WR_RDMA_WRITE, part_of(r.near, 0, 6), r.far, 0));
	for (double end = seconds() + 30; strcmp(r.far->addr, "after"); usleep(1000))
		CHECK(seconds() < end);
}

CASE(bad_arguments)
{
	start();
	CHECK(epoll_wait(set, &(struct epoll_event){0}, 0, -1) == -1 && errno == EINVAL);
	CHECK(epoll_wait(-1, &(struct epoll_event){0}, 1, -1) == -1 && errno == EBADF);
	CHECK(ppoll(&(struct pollfd){set, POLLIN}, 1, &(struct timespec){0, -1}, NULL) == -1 && errno == EINVAL);
}

CASE(device_threads_are_unbound)
{
	cpu_set_t all, one;

	CHECK(!sched_getaffinity(0, sizeof all, &all));
	if (CPU_COUNT(&all) < 2)
		skip("there is only one core");
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	CHECK(!sched_setaffinity(0, sizeof one, &one));
	check_write(new_pd());
	DIR *threads = opendir("/proc/self/task");
	int unbound = 0;
	for (struct dirent *entry; (entry = readdir(threads));) {
		int thread = atoi(entry->d_name);
		CHECK(!thread || !sched_getaffinity(thread, sizeof all, &all));
		CHECK(thread != getpid() || CPU_EQUAL(&all, &one));
		unbound += thread && CPU_COUNT(&all) > 1;
	}
	CHECK(unbound > 0);
}
