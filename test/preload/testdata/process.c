/* The life of a process that has the library: its environment, threads, children and limits. */
#include "qp.h"

#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <ucontext.h>

enum { NOBODY = 65534 };

CASE(settings_outlive_the_environment)
{
	union ibv_gid gid;

	for (char **variable = environ; *variable; variable++) {
		memset(*variable, 'x', strlen(*variable));
		*variable = NULL;
	}
	clearenv();
	CHECK(!ibv_query_gid(open_device(), 1, 0, &gid) && gid.raw[15] == 7);
}

CASE(write_quietly) { check_write(new_pd()); }

static void say_ended(void) { puts("exit handlers ran"); }

static void *outlive_main(void *pd)
{
	usleep(50000);
	check_write(pd ?: new_pd());
	register_memory(pd ?: new_pd(), map_pages(1024), 1024 * getpagesize());
	puts("the last thread finished");
	return NULL;
}

CASE(main_thread_exits)
{
	pthread_t thread;

	atexit(say_ended);
	CHECK(!pthread_create(&thread, NULL, outlive_main, strcmp(argument, "early") ? new_pd() : NULL));
	pthread_exit(NULL);
}

static struct ibv_cq *polled;

static void poll_often(void)
{
	struct ibv_wc wc;

	for (int i = 0; i < 1000; i++)
		CHECK(ibv_poll_cq(polled, 1, &wc) == 0);
}

static long reads_so_far(void)
{
	FILE *file = fopen("/proc/thread-self/io", "r");
	long reads;

	if (!file)
		skip("the kernel doesn't count reads");
	CHECK(fscanf(file, "rchar: %*d wchar: %*d syscr: %ld", &reads) == 1);
	fclose(file);
	return reads;
}

CASE(a_coroutine_reads_no_file)
{
	enum { STACK_PAGES = 16 };
	ucontext_t back, coroutine;

	polled = loopback_qp(new_pd())->send_cq;
	getcontext(&coroutine);
	coroutine.uc_stack = (stack_t){.ss_sp = map_pages(STACK_PAGES), .ss_size = STACK_PAGES * getpagesize()};
	coroutine.uc_link = &back;
	makecontext(&coroutine, poll_often, 0);
	long before = reads_so_far();
	swapcontext(&back, &coroutine);
	CHECK(reads_so_far() - before < 100);
}

static void *poll_until_cancelled(void *pd)
{
	for (;;) {
		check_write(pd);
		pthread_testcancel();
	}
	return NULL;
}

CASE(threads_are_cancelled)
{
	struct ibv_pd *pd = new_pd();
	pthread_t thread;
	void *result;

	for (int i = 0; i < 50; i++) {
		CHECK(!pthread_create(&thread, NULL, poll_until_cancelled, pd));
		usleep(i * 20);
		CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
	}
	check_write(pd);
}

CASE(inherited)
{
	struct ibv_qp *qp = loopback_qp(new_pd());
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct ibv_wc wc;
	pid_t child = strcmp(argument, "_Fork") ? fork() : _Fork();

	if (child) {
		CHECK(status_of(child) == 0);
		check_write(qp->pd);
		return;
	}
	if (!strcmp(argument, "channel"))
		CHECK(rdma_get_cm_event(channel, &event) && errno == EBADF);
	else if (!strcmp(argument, "domain"))
		CHECK(!ibv_reg_mr(qp->pd, &wc, sizeof wc, 0) && errno == EINVAL);
	else
		CHECK(ibv_poll_cq(qp->send_cq, 1, &wc) < 0);
	check_write(ibv_alloc_pd(qp->context));
	_exit(0);
}

CASE(has_no_child)
{
	check_write(new_pd());
	CHECK(waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD);
}

CASE(survives_dlclose)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);

	CHECK(library);
	struct ibv_pd *pd = new_pd();
	CHECK(!dlclose(library));
	check_write(pd);
}

CASE(changes_user)
{
	struct ibv_pd *pd = new_pd();

	if (setuid(NOBODY) && setuid(getuid()))
		skip("can't call setuid");
	CHECK(!ibv_destroy_cq(ibv_create_cq(pd->context, 1, NULL, NULL, 0)));
}

CASE(changes_namespace)
{
	new_pd();
	CHECK(unshare(CLONE_NEWUSER));
	if (errno != EINVAL)
		skip("can't make a user namespace");
}

static struct ibv_context *try_open(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	CHECK(devices);
	return ibv_open_device(devices[0]);
}

/* The device refuses to open under a limit, and opens once it is lifted. */
static void check_limit(int resource, rlim_t low, int error)
{
	struct rlimit limit;

	CHECK(!getrlimit(resource, &limit) && !setrlimit(resource, &(struct rlimit){low, limit.rlim_max}));
	CHECK(!try_open() && errno == error);
	CHECK(!setrlimit(resource, &limit));
	check_write(new_pd());
}

/* Root is exempt from some limits. */
static void give_up_root(void)
{
	if (!getuid() && setuid(NOBODY))
		skip("can't give up root");
}

CASE(address_space_limit) { check_limit(RLIMIT_AS, 512 << 20, ENOMEM); }
CASE(data_limit) { check_limit(RLIMIT_DATA, 16 << 20, ENOMEM); }
CASE(file_size_limit) { check_limit(RLIMIT_FSIZE, 4096, EFBIG); }
CASE(descriptor_limit) { check_limit(RLIMIT_NOFILE, 3, EMFILE); }

CASE(process_limit)
{
	give_up_root();
	check_limit(RLIMIT_NPROC, 1, ENOMEM);
}

static void lock_future_memory(void)
{
	if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){1 << 20, 1 << 20}) || mlockall(MCL_FUTURE))
		skip("can't lock memory");
}

CASE(locked_before)
{
	give_up_root();
	lock_future_memory();
	CHECK(!try_open() && errno == ENOMEM);
	CHECK(!munlockall());
	check_write(new_pd());
}

CASE(locked_after)
{
	give_up_root();
	struct ibv_context *context = open_device();
	lock_future_memory();
	for (int i = 0; i < 100; i++)
		CHECK(ibv_create_cq(context, 1 << 15, NULL, NULL, 0));
}

CASE(queues_fill_the_address_space)
{
	CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){3ul << 30, 3ul << 30}));
	struct ibv_pd *pd = new_pd();
	struct ibv_qp *qp = loopback_qp(pd);
	char memory[16];
	struct ibv_mr *mr = register_memory(pd, memory, sizeof memory);
	struct ibv_device_attr device;

	CHECK(!ibv_query_device(pd->context, &device));
	if (!strcmp(argument, "program"))
		while (mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED)
			;
	while (ibv_create_cq(pd->context, device.max_cqe, NULL, NULL, 0))
		;
	CHECK(errno == ENOMEM);
	CHECK(write_status(qp, part_of(mr, 0, 8), memory + 8, mr->rkey) == IBV_WC_SUCCESS);
}
