/* Writes, flushes and reads back through librpma. With an argument it is the client. */
#include "check.h"

#include <librpma.h>

static char memory[128];

int main(int argc, char **argv)
{
	struct ibv_context *context;
	struct rpma_peer *peer;
	struct rpma_mr_local *local;
	struct rpma_conn_req *request;
	struct rpma_conn *conn;
	enum rpma_conn_event event;

	CHECK(!rpma_utils_get_ibv_context("127.0.0.1", argc > 1 ? RPMA_UTIL_IBV_CONTEXT_REMOTE : RPMA_UTIL_IBV_CONTEXT_LOCAL, &context));
	CHECK(!rpma_peer_new(context, &peer));
	CHECK(!rpma_mr_reg(peer, memory, sizeof memory, RPMA_MR_USAGE_READ_SRC | RPMA_MR_USAGE_READ_DST | RPMA_MR_USAGE_WRITE_SRC |
			   RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY, &local));
	if (argc == 1) {
		struct rpma_ep *listener;
		char descriptor[64];
		size_t size;
		CHECK(!rpma_mr_get_descriptor_size(local, &size) && !rpma_mr_get_descriptor(local, descriptor));
		CHECK(!rpma_ep_listen(peer, "127.0.0.1", "7204", &listener) && !rpma_ep_next_conn_req(listener, NULL, &request));
		CHECK(!rpma_conn_req_connect(&request, &(struct rpma_conn_private_data){descriptor, size}, &conn));
		CHECK(!rpma_conn_next_event(conn, &event) && event == RPMA_CONN_ESTABLISHED);
		CHECK(!rpma_conn_next_event(conn, &event) && event == RPMA_CONN_CLOSED);
		CHECK(!strcmp(memory, "flushed"));
		return 0;
	}
	struct rpma_conn_private_data reply;
	struct rpma_mr_remote *remote;
	struct rpma_cq *cq;
	struct ibv_wc wc;
	CHECK(!rpma_conn_req_new(peer, "127.0.0.1", "7204", NULL, &request) && !rpma_conn_req_connect(&request, NULL, &conn));
	CHECK(!rpma_conn_next_event(conn, &event) && event == RPMA_CONN_ESTABLISHED);
	CHECK(!rpma_conn_get_private_data(conn, &reply) && !rpma_mr_remote_from_descriptor(reply.ptr, reply.len, &remote));
	strcpy(memory, "flushed");
	CHECK(!rpma_write(conn, remote, 0, local, 0, 8, RPMA_F_COMPLETION_ON_ERROR, NULL));
	CHECK(!rpma_flush(conn, remote, 0, 8, RPMA_FLUSH_TYPE_VISIBILITY, RPMA_F_COMPLETION_ON_ERROR, NULL));
	CHECK(!rpma_read(conn, local, 64, remote, 0, 8, RPMA_F_COMPLETION_ALWAYS, NULL));
	CHECK(!rpma_conn_get_cq(conn, &cq) && !rpma_cq_wait(cq) && !rpma_cq_get_wc(cq, 1, &wc, NULL) && !wc.status);
	CHECK(!strcmp(memory + 64, "flushed"));
	CHECK(!rpma_conn_disconnect(conn));
}
