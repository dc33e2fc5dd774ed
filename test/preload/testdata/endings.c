/* A message whose receive completion was polled succeeds at its sender, however the receiver ends. */
#include "qp.h"

/* Enough for the device to learn that each message is answered at once. */
enum { ROUNDS = 50 };

static void end(void)
{
	if (!strcmp(argument, "execl"))
		execl("/bin/sh", "sh", "-c", "exit 0", NULL);
	if (!strcmp(argument, "kill"))
		raise(SIGKILL);
	_Exit(0);
}

static void await(struct ibv_qp *qp, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc;

	do {
		wc = next_completion(qp->send_cq);
		CHECK(wc.status == IBV_WC_SUCCESS);
	} while (!(wc.opcode & IBV_WC_RECV) != !(opcode & IBV_WC_RECV));
}

static void play(enum ibv_wr_opcode opcode)
{
	int socket;
	pid_t child = fork_with_socket(&socket);
	char *memory = map_pages(1);
	struct ibv_pd *pd = new_pd();
	struct ibv_mr *mr = register_memory(pd, memory, 16);
	struct ibv_qp *qp = qp_to_peer(pd, socket);

	post_receive(qp, part_of(mr, 8, 8));
	void *remote = (void *)exchange(socket, (uintptr_t)memory + 8);
	uint32_t rkey = exchange(socket, mr->rkey);
	for (int round = 1; round <= ROUNDS; round++) {
		if (child) {
			post_request(qp, opcode, part_of(mr, 0, 8), remote, rkey);
			/* Its own completion, and the answer to all but the last. */
			for (int awaited = round < ROUNDS ? 2 : 1; awaited; awaited--)
				CHECK(next_completion(qp->send_cq).status == IBV_WC_SUCCESS);
			post_receive(qp, part_of(mr, 8, 8));
			continue;
		}
		await(qp, IBV_WC_RECV);
		if (round == ROUNDS)
			end();
		post_receive(qp, part_of(mr, 8, 8));
		post_request(qp, opcode, part_of(mr, 0, 8), remote, rkey);
	}
	status_of(child);
}

CASE(send) { play(IBV_WR_SEND); }
CASE(write_with_immediate) { play(IBV_WR_RDMA_WRITE_WITH_IMM); }

CASE(listed_arguments)
{
	char *const environment[] = {"WORD=given", NULL};

	new_pd();
	CHECK(execlp("no-such-program", "name", NULL) && errno == ENOENT);
	execle("/bin/sh", "sh", "-c", "echo $WORD $0 $1", "first", "second", NULL, environment);
}
