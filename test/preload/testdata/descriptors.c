/* A program may close or reuse any descriptor that it didn't get from the library. */
#include "qp.h"

#include <dirent.h>
#include <rdma/rdma_cma.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

static int count_entries(const char *path)
{
	DIR *directory = opendir(path);
	int count = 0;

	CHECK(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static int lowest_free(void)
{
	int fd = dup(STDERR_FILENO);

	close(fd);
	return fd;
}

CASE(listing_starts_nothing)
{
	int descriptors = count_entries("/proc/self/fd");
	int threads = count_entries("/proc/self/task");
	struct ibv_device **devices = ibv_get_device_list(NULL);

	CHECK(devices && ibv_get_device_name(devices[0]) && ibv_get_device_guid(devices[0]));
	ibv_free_device_list(devices);
	CHECK(count_entries("/proc/self/fd") == descriptors);
	CHECK(count_entries("/proc/self/task") == threads);
}

/* As on Linux, a context takes two of the program's numbers. */
CASE(ours_lie_high)
{
	closefrom(3);
	check_write(new_pd());
	for (int fd = 5; fd < 512; fd++)
		CHECK(fcntl(fd, F_GETFD) < 0);
}

static void close_everything(void)
{
	struct rlimit limit;

	CHECK(!getrlimit(RLIMIT_NOFILE, &limit));
	if (!strcmp(argument, "close"))
		for (int fd = 3; fd < 65536; fd++)
			close(fd);
	else if (!strcmp(argument, "closefrom"))
		closefrom(3);
	else if (!strcmp(argument, "close_range") && close_range(3, ~0u, 0))
		skip("this kernel lacks close_range");
	else if (!strcmp(argument, "syscall") && syscall(SYS_close_range, 3, ~0u, 0))
		skip("this kernel lacks close_range");
}

CASE(closing_all)
{
	struct ibv_pd *pd = new_pd();
	struct stat status;

	check_write(pd);
	close_everything();
	CHECK(lowest_free() == 3);
	for (int i = 0; i < 200; i++)
		CHECK(open("file", O_CREAT | O_WRONLY | O_APPEND, 0600) == 3 + i);
	check_write(pd);
	CHECK(!stat("file", &status) && status.st_size == 0);
}

/* Returns the length of the address at which `softverbs stat` reaches this process. */
static socklen_t find_monitor(struct sockaddr_un *address)
{
	char line[512], prefix[64], *name = NULL;
	FILE *sockets = fopen("/proc/net/unix", "r");

	snprintf(prefix, sizeof prefix, "@softverbs/stat1/%d/%d.", geteuid(), getpid());
	while (!name && fgets(line, sizeof line, sockets))
		name = strstr(line, prefix);
	fclose(sockets);
	CHECK(name);
	size_t length = strcspn(name, "\n");
	*address = (struct sockaddr_un){AF_UNIX};
	memcpy(address->sun_path + 1, name + 1, length - 1);
	return offsetof(struct sockaddr_un, sun_path) + length;
}

/* Each connection has a thread of the device's open descriptors, beside the program's own calls. */
CASE(lowest_number_while_the_device_accepts)
{
	struct ibv_pd *pd = new_pd();
	struct sockaddr_un monitor;
	socklen_t length = find_monitor(&monitor);
	int status;

	pid_t child = fork();
	for (int i = 0; !child && i < 300; i++) {
		char byte;
		int asker = socket(AF_UNIX, SOCK_STREAM, 0);
		CHECK(!connect(asker, (struct sockaddr *)&monitor, length) && read(asker, &byte, 1) == 1);
		close(asker);
	}
	if (!child)
		_exit(0);
	while (!waitpid(child, &status, WNOHANG)) {
		closefrom(3);
		CHECK(open("/dev/null", O_RDONLY) == 3);
		CHECK(dup(3) == 4);
	}
	CHECK(status == 0);
	check_write(pd);
}

static void set_file_limit(rlim_t soft, rlim_t hard)
{
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){soft, hard}))
		skip("the hard limit on descriptors is too low");
}

CASE(dup2_over_every_number)
{
	struct rlimit limit;
	struct stat status;

	set_file_limit(256, 1024);
	struct ibv_pd *pd = new_pd();
	struct ibv_qp *qp = loopback_qp(pd);
	char memory[16];
	struct ibv_mr *mr = register_memory(pd, memory, sizeof memory);
	int file = open("file", O_CREAT | O_WRONLY | O_APPEND, 0600);

	CHECK(!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur == 256);
	for (int fd = 3; fd < 250; fd++)
		CHECK(dup2(file, fd) == fd);
	CHECK(write_status(qp, part_of(mr, 0, 8), memory + 8, mr->rkey) == IBV_WC_SUCCESS);
	CHECK(!stat("file", &status) && status.st_size == 0);
}

CASE(dup2_with_no_room_above)
{
	int refused = 0;

	set_file_limit(256, 256);
	struct ibv_pd *pd = new_pd();
	for (int fd = 200; fd < 256; fd++) {
		if (dup2(STDIN_FILENO, fd) < 0)
			refused += errno == EBUSY;
		else
			close(fd);
	}
	CHECK(refused > 0);
	check_write(pd);
}

CASE(children_get_none)
{
	char *const list[] = {"sh", "-c", "test $(ls /proc/self/fd | wc -l) -le 4", NULL};
	pid_t child;

	closefrom(3);
	struct ibv_pd *pd = new_pd();
	CHECK(!posix_spawn(&child, "/bin/sh", NULL, NULL, list, environ) && status_of(child) == 0);
	child = vfork();
	if (!child) {
		closefrom(3);
		signal(SIGUSR1, SIG_IGN);
		execv("/bin/sh", list);
		_exit(1);
	}
	CHECK(status_of(child) == 0);
	CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL);
	check_write(pd);
}
