/* Plain traffic, which the other files of cases take for granted. */
#include "qp.h"

CASE(write_to_self) { check_write(new_pd()); }

CASE(send_to_peer)
{
	int socket;
	pid_t child = fork_with_socket(&socket);
	char message[8] = "";
	struct ibv_pd *pd = new_pd();
	struct ibv_qp *qp = qp_to_peer(pd, socket);
	struct ibv_mr *mr = register_memory(pd, message, sizeof message);

	if (child) {
		post_receive(qp, part_of(mr, 0, sizeof message));
	} else {
		strcpy(message, "hello");
		post_request(qp, IBV_WR_SEND, part_of(mr, 0, sizeof message), NULL, 0);
	}
	CHECK(next_completion(qp->send_cq).status == IBV_WC_SUCCESS);
	CHECK(!strcmp(message, "hello"));
	CHECK(!child || status_of(child) == 0);
}
