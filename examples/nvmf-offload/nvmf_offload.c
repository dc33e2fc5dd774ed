/*
 * NVMe-oF target offload through softverbs.h. The program is both the target and its host, on two
 * QPs of one device. It writes a block, reads it back, and then has the drive fail.
 *
 *   cc nvmf_offload.c -lsoftverbs -o nvmf_offload && ./nvmf_offload disk.img
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <softverbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(ok) \
	do { \
		if (!(ok)) { \
			fprintf(stderr, "line %d: %s failed (errno: %s)\n", __LINE__, #ok, strerror(errno)); \
			exit(1); \
		} \
	} while (0)

enum { BLOCK = 4096, ENTRIES = 16, NSID = 5, QUEUE_ID = 1 };
enum { NVME_FLUSH = 0, NVME_WRITE = 1, NVME_READ = 2, NVME_FABRICS = 0x7f };

struct command {
	uint8_t opcode, flags;
	uint16_t id;
	uint32_t nsid;
	uint64_t unused[2], address;
	uint8_t length[3], key[4], sgl_type;
	uint64_t lba;
	uint32_t blocks0, more[3];
};

struct response {
	uint64_t result;
	uint16_t sq_head, sq_id, id, status;
};

static struct {
	/* The target's */
	char staging[ENTRIES * BLOCK];
	struct command drive_sq[ENTRIES], connect;
	struct response drive_cq[ENTRIES], connected;
	uint32_t sq_tail, cq_head;
	/* The host's */
	struct command command;
	struct response response;
	char data[BLOCK];
} memory;

static struct ibv_mr *mr;

#define PART(field) { (uintptr_t)&memory.field, sizeof memory.field, mr->lkey }

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_srq *srq)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, 4, NULL, NULL, 0);
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .srq = srq, .qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = ENTRIES, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	CHECK(qp);
	return qp;
}

/* A real target has the connection manager do this. */
static void connect_qp(struct ibv_qp *qp, struct ibv_qp *peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp_num, .max_dest_rd_atomic = 4, .max_rd_atomic = 4,
		.min_rnr_timer = 12, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh.hop_limit = 64 },
	};
	CHECK(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static int post_send(struct ibv_qp *qp, struct ibv_sge sge)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1 }, *bad;
	return ibv_post_send(qp, &wr, &bad);
}

static void await_receive(struct ibv_qp *qp)
{
	struct ibv_wc wc;
	int count;
	while ((count = ibv_poll_cq(qp->recv_cq, 1, &wc)) == 0)
		;
	CHECK(count == 1 && wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV);
}

static void host_submit(struct ibv_qp *host, uint8_t opcode)
{
	uint32_t length = opcode == NVME_READ || opcode == NVME_WRITE ? BLOCK : 0;
	struct ibv_sge into = PART(response);
	struct ibv_recv_wr receive = { .sg_list = &into, .num_sge = 1 }, *bad;
	memory.command = (struct command){
		.opcode = opcode, .flags = 0x40, .nsid = NSID, .lba = 3, .address = (uintptr_t)memory.data, .sgl_type = 0x40,
	};
	memcpy(memory.command.length, &length, 3);
	memcpy(memory.command.key, &mr->rkey, 4);
	CHECK(!ibv_post_recv(host, &receive, &bad));
	CHECK(!post_send(host, (struct ibv_sge)PART(command)));
}

/* Returns the NVMe status. */
static int host_run(struct ibv_qp *host, uint8_t opcode)
{
	host_submit(host, opcode);
	await_receive(host);
	return memory.response.status >> 1;
}

int main(int argc, char **argv)
{
	if (argc != 2) {
		fprintf(stderr, "usage: %s FILE\n", argv[0]);
		return 2;
	}
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	CHECK(context);
	ibv_free_device_list(devices);
	struct softverbs_nvmf_caps caps;
	CHECK(!softverbs_query_nvmf_caps(context, &caps));
	if (!caps.ops) {
		fprintf(stderr, "the device has no NVMe-oF offload\n");
		ibv_close_device(context);
		return 1;
	}
	struct ibv_pd *pd = ibv_alloc_pd(context);
	CHECK(pd);
	/* A real target gives the staging buffer and the queues no remote rights. */
	mr = ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
	CHECK(mr);

	/* One SRQ for the subsystem, a drive behind it, and a namespace. */
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct softverbs_nvmf_attr offload = {
		.ops = caps.ops, .max_namespaces = 1, .capsule_size = sizeof(struct command),
		.max_transfer = BLOCK, .queue_entries = ENTRIES, .staging = PART(staging),
	};
	offload.reserved[0] = 1; /* What a later version might define is refused. */
	CHECK(!softverbs_create_nvmf_srq(pd, &init, &offload) && errno == EINVAL);
	offload.reserved[0] = 0;
	struct ibv_srq *srq = softverbs_create_nvmf_srq(pd, &init, &offload);
	CHECK(srq);
	struct softverbs_nvme_ctrl_attr queues = {
		.submissions = PART(drive_sq), .completions = PART(drive_cq),
		.submission_tail = PART(sq_tail), .completion_head = PART(cq_head),
	};
	struct softverbs_nvme_drive_attr image = { .path = argv[1], .size = 256 * BLOCK, .block_size = BLOCK };
	struct softverbs_nvme_drive *drive = softverbs_open_nvme_drive(pd, &image, &queues);
	CHECK(drive);
	struct softverbs_nvme_ctrl *ctrl = softverbs_srq_create_nvme_ctrl(srq, &queues);
	CHECK(ctrl);
	CHECK(!softverbs_map_nvmf_nsid(ctrl, NSID, 1, drive->extended_block_size));
	CHECK(softverbs_map_nvmf_nsid(ctrl, NSID, 1, BLOCK) == EEXIST);

	/* Software takes the CONNECT, which a real target would check, and then offloads the QP. */
	struct ibv_qp *target = create_qp(pd, srq), *host = create_qp(pd, NULL);
	connect_qp(target, host);
	connect_qp(host, target);
	struct ibv_sge into = PART(connect);
	struct ibv_recv_wr receive = { .sg_list = &into, .num_sge = 1 }, *bad;
	CHECK(!ibv_post_srq_recv(srq, &receive, &bad));
	host_submit(host, NVME_FABRICS);
	await_receive(target);
	CHECK(!softverbs_qp_set_nvmf(target, QUEUE_ID, ENTRIES));
	memory.connected = (struct response){ .sq_id = QUEUE_ID, .id = memory.connect.id };
	CHECK(!softverbs_query_nvmf_head(target, &memory.connected.sq_head));
	CHECK(!post_send(target, (struct ibv_sge)PART(connected)));
	await_receive(host);
	if (!caps.support_non_offload) {
		CHECK(post_send(target, (struct ibv_sge)PART(connected)) == EINVAL);
		puts("the QP takes nothing after the CONNECT response");
	}

	/* From here on the target's code does nothing. */
	strcpy(memory.data, "served by the device");
	CHECK(host_run(host, NVME_WRITE) == 0 && host_run(host, NVME_FLUSH) == 0);
	memset(memory.data, 0, BLOCK);
	CHECK(host_run(host, NVME_READ) == 0);
	struct ibv_wc wc;
	printf("read \"%s\", with %d completions at the target\n", memory.data, ibv_poll_cq(target->recv_cq, 1, &wc));

	struct ibv_async_event event;
	CHECK(!softverbs_set_nvme_drive_state(drive, SOFTVERBS_DRIVE_FAILED));
	CHECK(!ibv_get_async_event(context, &event));
	CHECK((int)event.event_type == SOFTVERBS_EVENT_NVME_PCI_ERR && (void *)event.element.srq == ctrl);
	ibv_ack_async_event(&event);
	printf("the drive failed, and a read gets status %#x\n", host_run(host, NVME_READ));

	CHECK(!softverbs_close_nvme_drive(drive));
	CHECK(softverbs_srq_remove_nvme_ctrl(srq, ctrl) == EBUSY);
	CHECK(!softverbs_unmap_nvmf_nsid(ctrl, NSID) && !softverbs_srq_remove_nvme_ctrl(srq, ctrl));
	CHECK(softverbs_srq_remove_nvme_ctrl(srq, ctrl) == ENOENT);
	CHECK(!ibv_destroy_qp(target) && !ibv_destroy_qp(host) && !ibv_destroy_srq(srq) && !ibv_dereg_mr(mr));
	return ibv_close_device(context);
}
