/* What a program finds in /sys and through RDMA netlink. Cables near1 and near2 are its two devices. */
#include "qp.h"

#include <glob.h>
#include <limits.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>

#define DEVICE "/sys/class/infiniband/softverbs0"
#define HOME "/sys/devices/virtual/infiniband/softverbs0"

static const char *contents(const char *path)
{
	static char text[128];
	FILE *file = fopen(path, "r");

	CHECK(file && fgets(text, sizeof text, file) && !fclose(file));
	text[strcspn(text, "\n")] = 0;
	return text;
}

CASE(paths_never_show_where_the_tree_is)
{
	char path[PATH_MAX] = "";
	glob_t found = {.gl_offs = 2};

	CHECK(readlink(DEVICE, path, sizeof path) > 0 && !strcmp(path, "../../devices/virtual/infiniband/softverbs0"));
	CHECK(!strcmp(realpath(DEVICE, path), HOME));
	CHECK(!strcmp(realpath("/sys/class/infiniband_verbs/uverbs0/device", path), HOME "/device"));
	CHECK(!strcmp(contents(DEVICE "/device/infiniband_verbs/uverbs0/ibdev"), "softverbs0"));
	CHECK(!glob("/sys/class/infiniband/*/parent", GLOB_DOOFFS, NULL, &found) && found.gl_pathc == 2);
	CHECK(!strcmp(found.gl_pathv[2], DEVICE "/parent") && !strcmp(contents(found.gl_pathv[3]), "near2"));
	CHECK(glob("/sys/class/infiniband/mlx*", 0, NULL, &found) == GLOB_NOMATCH);
	CHECK(!chdir(DEVICE "/ports") && !strcmp(getcwd(path, sizeof path), HOME "/ports"));
	CHECK(!strcmp(contents("../node_type"), "1: CA"));
	CHECK(!chdir("/sys/class") && !strcmp(contents("infiniband/softverbs1/parent"), "near2"));
	CHECK(!chdir("/") && access("infiniband", F_OK));
}

/* With the argument "open", the process has the device open meanwhile. */
CASE(files_follow_the_interface)
{
	if (*argument)
		open_device();
	CHECK(!chdir(DEVICE "/ports/1") && !strcmp(contents("state"), "4: ACTIVE"));
	CHECK(!strcmp(contents("gids/0"), "0000:0000:0000:0000:0000:ffff:0a01:0001"));
	CHECK(!system("ip link set near1 down") && !strcmp(contents("state"), "1: DOWN"));
	CHECK(!system("ip link del near1") && access(DEVICE, F_OK) && !access("/sys/class/infiniband/softverbs1", F_OK));
}

static unsigned long packets_sent(const char *device)
{
	char path[PATH_MAX];

	sprintf(path, "/sys/class/infiniband/%s/ports/1/counters/port_xmit_packets", device);
	return strtoul(contents(path), NULL, 10);
}

CASE(counters_cover_all_processes_and_never_fall)
{
	int socket;
	unsigned long first = packets_sent("softverbs0"), other = packets_sent("softverbs1");

	for (int killed = 0; killed <= 1; killed++) {
		pid_t child = fork_with_socket(&socket);
		if (!child) {
			struct ibv_pd *pd = new_pd();
			check_write(pd);
			exchange(socket, 0);
			exchange(socket, 0);
			check_write(pd);
			exit(0);
		}
		exchange(socket, 0);
		unsigned long during = packets_sent("softverbs0");
		CHECK(during > first);
		if (killed)
			kill(child, SIGKILL);
		else
			exchange(socket, 0);
		status_of(child);
		first = packets_sent("softverbs0");
		CHECK(killed ? first == during : first > during);
	}
	check_write(new_pd());
	CHECK(packets_sent("softverbs0") > first && packets_sent("softverbs1") == other);
}

/* The dump is longer than a socket holds, so most of it must follow as it is read. */
CASE(a_long_dump_arrives_whole)
{
	enum { REGIONS = 5000 };
	static char memory[8], reply[4096];
	struct ibv_pd *pd = new_pd();
	struct {
		struct nlmsghdr header;
		struct nlattr attribute;
		uint32_t device;
	} request = {
		{sizeof request, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_RES_MR_GET), NLM_F_REQUEST | NLM_F_DUMP, 7},
		{8, RDMA_NLDEV_ATTR_DEV_INDEX},
	};
	int entries = 0, fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);

	for (int i = 0; i < REGIONS; i++)
		register_memory(pd, memory, sizeof memory);
	CHECK(send(fd, &request, sizeof request, 0) == sizeof request);
	for (int flags = MSG_DONTWAIT;; flags = 0) {
		struct nlmsghdr *header = (struct nlmsghdr *)reply;
		CHECK(recv(fd, reply, sizeof reply, flags) == header->nlmsg_len && header->nlmsg_seq == 7);
		if (header->nlmsg_type == NLMSG_DONE)
			break;
		for (char *at = NLMSG_DATA(header); at < reply + header->nlmsg_len;) {
			struct nlattr *attribute = (struct nlattr *)at;
			entries += attribute->nla_type == RDMA_NLDEV_ATTR_RES_MR_ENTRY;
			at += attribute->nla_type == RDMA_NLDEV_ATTR_RES_MR ? NLA_HDRLEN : NLA_ALIGN(attribute->nla_len);
		}
	}
	CHECK(entries == REGIONS);
}

CASE(other_refused_sends_stay_refused)
{
	struct nlmsghdr request = {sizeof request, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET), NLM_F_REQUEST | NLM_F_DUMP};

	CHECK(send(socket(AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK), &request, sizeof request, 0) < 0 && errno == ECONNREFUSED);
}
