/*
 * Relays lines of text from one process to another over RDMA. It has two bugs, which
 * docs/tutorial.md finds and fixes.
 *
 *   cc -g -o relay relay.c -lrdmacm -libverbs
 *   ./relay receive ADDRESS          prints the lines that arrive at its own address
 *   ./relay send ADDRESS <FILE       sends lines to the receiver at that address
 */
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <string.h>

enum { QUEUE_DEPTH = 16, LINE_SIZE = 64 };

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

/* An endpoint is RDMA's socket. A passive one listens, and any other connects. */
static struct rdma_cm_id *open_endpoint(const char *address, int flags)
{
	struct rdma_addrinfo *info, hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
	struct ibv_qp_init_attr queues = {
		.cap = {.max_send_wr = QUEUE_DEPTH, .max_recv_wr = QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1,
			.max_inline_data = LINE_SIZE},
		.sq_sig_all = 1,
	};
	struct rdma_cm_id *endpoint;

	if (rdma_getaddrinfo(address, "7471", &hints, &info) || rdma_create_ep(&endpoint, info, NULL, &queues))
		err(1, "%s", address);
	rdma_freeaddrinfo(info);
	return endpoint;
}

static void close_connection(struct rdma_cm_id *connection, struct ibv_mr *region)
{
	rdma_disconnect(connection);
	rdma_destroy_qp(connection);
	rdma_dereg_mr(region);
	rdma_destroy_ep(connection);
}

static void wait_for_send(struct rdma_cm_id *connection)
{
	struct ibv_wc completion;

	MUST(rdma_get_send_comp(connection, &completion) == 1);
}

static void send_lines(const char *address)
{
	static char line[LINE_SIZE];
	struct rdma_cm_id *connection = open_endpoint(address, 0);
	struct ibv_mr *region = rdma_reg_msgs(connection, line, sizeof line);
	int outstanding = 0;

	MUST(region);
	MUST(!rdma_connect(connection, NULL));
	while (fgets(line, sizeof line, stdin)) {
		MUST(!rdma_post_send(connection, NULL, line, strlen(line), region, IBV_SEND_SIGNALED));
		if (++outstanding == QUEUE_DEPTH) {
			wait_for_send(connection);
			outstanding--;
		}
	}
	/* An empty message marks the end. */
	MUST(!rdma_post_sendv(connection, NULL, NULL, 0, IBV_SEND_SIGNALED));
	for (outstanding++; outstanding > 0; outstanding--)
		wait_for_send(connection);
	puts("all lines were delivered");
	close_connection(connection, region);
}

static void receive_lines(const char *address)
{
	static char lines[QUEUE_DEPTH][LINE_SIZE];
	struct rdma_cm_id *connection, *listener = open_endpoint(address, RAI_PASSIVE);

	MUST(!rdma_listen(listener, 1));
	MUST(!rdma_get_request(listener, &connection));
	struct ibv_mr *region = rdma_reg_msgs(connection, lines, sizeof lines);
	MUST(region);
	for (int i = 0; i < QUEUE_DEPTH; i++)
		MUST(!rdma_post_recv(connection, lines[i], lines[i], LINE_SIZE, region));
	MUST(!rdma_accept(connection, NULL));
	for (;;) {
		struct ibv_wc completion;

		MUST(rdma_get_recv_comp(connection, &completion) == 1);
		if (completion.status != IBV_WC_SUCCESS)
			errx(1, "receive: %s", ibv_wc_status_str(completion.status));
		if (completion.byte_len == 0)
			break;
		char *line = (char *)(uintptr_t)completion.wr_id;
		printf("received: %.*s", (int)completion.byte_len, line);
		fflush(stdout);
		MUST(!rdma_post_recv(connection, line, line, LINE_SIZE, region));
	}
	close_connection(connection, region);
	rdma_destroy_ep(listener);
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "send"))
		send_lines(argv[2]);
	else if (argc == 3 && !strcmp(argv[1], "receive"))
		receive_lines(argv[2]);
	else
		errx(2, "usage: relay send|receive ADDRESS");
	return 0;
}
