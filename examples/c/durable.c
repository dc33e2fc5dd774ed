/*
 * A durable append with stock headers: WRITE a record into the server's mapped file, FLUSH it to
 * storage, publish its length with an ATOMIC WRITE, and FLUSH that. It needs rdma-core 45 or later.
 *
 *   cc -o durable durable.c -lrdmacm -libverbs
 *   softverbs run -- ./durable serve log.bin &
 *   softverbs run -- ./durable append 127.0.0.1 'a record'
 */
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FILE_SIZE = 4096, RECORD_OFFSET = 8 };

/* What the server sends in its reply, in network byte order. */
struct remote {
	uint64_t addr;
	uint32_t rkey;
};

static void must(int succeeded, const char *what)
{
	if (!succeeded)
		err(1, "%s", what);
}

static struct rdma_cm_id *endpoint(const char *host, int flags)
{
	struct rdma_addrinfo *info, hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
	struct rdma_cm_id *id;

	if (rdma_getaddrinfo(host, "7471", &hints, &info))
		errx(1, "can't resolve %s", host);
	must(!rdma_create_ep(&id, info, NULL, NULL), "rdma_create_ep");
	rdma_freeaddrinfo(info);
	return id;
}

static void serve(const char *path)
{
	int fd = open(path, O_RDWR | O_CREAT, 0666);
	must(fd >= 0 && !posix_fallocate(fd, 0, FILE_SIZE), path);
	void *file = mmap(NULL, FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	must(file != MAP_FAILED, "mmap");

	struct rdma_cm_id *listener = endpoint("0.0.0.0", RAI_PASSIVE), *id;
	must(!rdma_listen(listener, 1) && !rdma_get_request(listener, &id), "listen");
	must(!rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC, .cap = {1, 1}}), "rdma_create_qp");
	struct ibv_mr *mr = ibv_reg_mr(id->pd, file, FILE_SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_FLUSH_PERSISTENT);
	must(mr != NULL, "ibv_reg_mr");

	/* A QP gets the flush rights only if it has responder resources. */
	struct remote remote = {htobe64((uintptr_t)file), htobe32(mr->rkey)};
	must(!rdma_accept(id, &(struct rdma_conn_param){&remote, sizeof remote, .responder_resources = 4}), "rdma_accept");
	struct rdma_cm_event *disconnected;
	must(!rdma_get_cm_event(id->channel, &disconnected), "rdma_get_cm_event");
	rdma_ack_cm_event(disconnected);
	ibv_dereg_mr(mr);
	rdma_destroy_ep(id);
	rdma_destroy_ep(listener);
}

static void append(const char *host, char *record)
{
	struct rdma_cm_id *id = endpoint(host, 0);
	uint64_t length = strlen(record), published = htole64(length);
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RC,
		.cap = {.max_send_wr = 4, .max_recv_wr = 1, .max_send_sge = 1},
		.comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE,
	};
	must(!rdma_create_qp_ex(id, &attr), "a QP with FLUSH and ATOMIC WRITE");
	struct ibv_mr *mr = ibv_reg_mr(id->pd, record, length, 0);
	must(mr != NULL, "ibv_reg_mr");
	must(!rdma_connect(id, NULL), "rdma_connect");
	const struct remote *remote = id->event->param.conn.private_data;
	uint64_t addr = be64toh(remote->addr);
	uint32_t rkey = be32toh(remote->rkey);

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(id->qp);
	ibv_wr_start(qp);
	qp->wr_flags = 0;
	ibv_wr_rdma_write(qp, rkey, addr + RECORD_OFFSET);
	ibv_wr_set_sge(qp, mr->lkey, (uintptr_t)record, length);
	ibv_wr_flush(qp, rkey, addr + RECORD_OFFSET, length, IBV_FLUSH_PERSISTENT, IBV_FLUSH_RANGE);
	ibv_wr_atomic_write(qp, rkey, addr, &published);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_flush(qp, rkey, addr, sizeof published, IBV_FLUSH_PERSISTENT, IBV_FLUSH_RANGE);
	must(!(errno = ibv_wr_complete(qp)), "ibv_wr_complete");

	struct ibv_wc wc;
	must(rdma_get_send_comp(id, &wc) == 1, "rdma_get_send_comp");
	if (wc.status != IBV_WC_SUCCESS)
		errx(1, "%s", ibv_wc_status_str(wc.status));
	printf("%zu bytes are durable\n", (size_t)length);
	rdma_disconnect(id);
	ibv_dereg_mr(mr);
	rdma_destroy_ep(id);
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "serve"))
		serve(argv[2]);
	else if (argc == 4 && !strcmp(argv[1], "append"))
		append(argv[2], argv[3]);
	else
		errx(2, "usage: durable serve FILE | durable append HOST TEXT");
}
