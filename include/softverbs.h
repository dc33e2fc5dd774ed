/*
 * What softverbs can do that libibverbs has no call for. Link with -lsoftverbs.
 *
 * A call that returns int gives 0 or an errno. One that returns a pointer gives NULL and sets errno.
 * A device profile that lacks the feature gives EOPNOTSUPP.
 */
#ifndef SOFTVERBS_H
#define SOFTVERBS_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_context;
struct ibv_pd;
struct ibv_qp;
struct ibv_srq;
struct ibv_srq_init_attr;

/*
 * Fast registration: a key that a work request registers, in order with the others on its QP, as
 * storage drivers do for each I/O. Map it, post the registration, use it, invalidate it with
 * IBV_WR_LOCAL_INV or the peer's IBV_WR_SEND_WITH_INV, and start again.
 */
struct softverbs_key {
	struct ibv_pd *pd;
	/* The lkey and rkey of the registration that was posted last. */
	uint32_t key;
	/* What requests may address once the mapped memory is registered. */
	uint64_t iova, length;
};

enum softverbs_ordering {
	/* A new key gets relaxed ordering, where the device has it. */
	SOFTVERBS_ORDERING_SAME,
	SOFTVERBS_ORDERING_RELAXED,
	SOFTVERBS_ORDERING_STRICT,
};

enum softverbs_key_flags {
	/* The key takes softverbs_map_signature in place of softverbs_map_key. */
	SOFTVERBS_KEY_SIGNATURE = 1 << 0,
};

struct softverbs_key_attr {
	/* How many 4 KiB pages the key's buffers may touch. */
	uint32_t max_pages;
	uint32_t ordering; /* enum softverbs_ordering */
	uint32_t flags;    /* enum softverbs_key_flags */
};

/* The key grants nothing until it is registered. */
struct softverbs_key *softverbs_alloc_key(struct ibv_pd *pd, const struct softverbs_key_attr *attr);
int softverbs_free_key(struct softverbs_key *key);

/*
 * Sets the memory for the next registration: the buffers, end to end, from the address iova. They
 * need not be registered. Don't map again while a registration is posted and not yet executed.
 */
int softverbs_map_key(struct softverbs_key *key, uint64_t iova, const struct iovec *data, size_t count);

/* The opcode of a registration's completion. */
enum { SOFTVERBS_WC_REGISTER = 64 };

struct softverbs_register_wr {
	uint64_t wr_id;
	struct softverbs_key *key;
	uint32_t send_flags; /* enum ibv_send_flags */
	uint32_t access;     /* enum ibv_access_flags */
	uint32_t ordering;   /* enum softverbs_ordering */
};

/*
 * Posts the registration and gives wr->key its next value. It fails with EINVAL, and changes
 * nothing, if it would change the ordering on a device that can't.
 */
int softverbs_post_register(struct ibv_qp *qp, const struct softverbs_register_wr *wr);

/* Gives SOFTVERBS_ORDERING_RELAXED or SOFTVERBS_ORDERING_STRICT. */
int softverbs_query_ordering(struct softverbs_key *key, uint32_t *ordering);

/* Signature keys: fast registration that checks, inserts and strips T10-DIF tags. */

enum softverbs_guard { SOFTVERBS_GUARD_CRC, SOFTVERBS_GUARD_IP };

enum softverbs_tag_field {
	SOFTVERBS_FIELD_GUARD = 0xc0,
	SOFTVERBS_FIELD_APP = 0x30,
	SOFTVERBS_FIELD_REF = 0x0f,
	SOFTVERBS_FIELD_ALL = 0xff,
};

/* The 8-byte tags that go with a run of blocks. */
struct softverbs_protection {
	uint8_t type;  /* 1, 2 or 3 */
	uint8_t guard; /* enum softverbs_guard */
	uint16_t app_tag;
	/* The bits of the application tag that are never checked. */
	uint16_t app_ignore;
	/* That of the first block. */
	uint32_t ref_tag;
};

/*
 * Tags that come in from one side are checked. With tags on the wire only, they are inserted into
 * what is sent and stripped from what arrives; with tags in memory only, the reverse; with both,
 * they pass.
 */
struct softverbs_signature {
	uint32_t block_size; /* 512 or 4096 */
	uint8_t check;       /* enum softverbs_tag_field */
	/* NULL where that side has no tags. */
	const struct softverbs_protection *memory, *wire;
};

/*
 * Requests address the data as it is on the wire. Tags in memory follow each block of data, unless
 * tags gives them buffers of their own.
 */
int softverbs_map_signature(struct softverbs_key *key, uint64_t iova, const struct softverbs_signature *signature,
			    const struct iovec *data, size_t count, const struct iovec *tags, size_t tag_count);

struct softverbs_signature_error {
	/* An enum softverbs_tag_field, or 0 if no block was bad. */
	uint32_t field;
	uint32_t expected, actual;
	/* The offset counts each earlier block with its tag. */
	uint64_t block, offset;
};

/*
 * Reports the first bad block since the last call or registration. A bad block fails no request, so
 * call this after each transfer.
 */
int softverbs_check_signature(struct softverbs_key *key, struct softverbs_signature_error *error);

/*
 * NVMe-oF target offload: the device serves a host's Read, Write and Flush commands from an NVMe
 * drive, with no completions. Sizes are in bytes. An extended block is a block with its metadata.
 * Fields named reserved are for later versions, and must be zero.
 */

enum softverbs_nvmf_ops {
	SOFTVERBS_NVMF_FLUSH = 1 << 0,
	SOFTVERBS_NVMF_WRITE = 1 << 1,
	SOFTVERBS_NVMF_READ = 1 << 2,
};

/* More values of enum ibv_event_type. Acknowledge them with ibv_ack_async_event. */
enum softverbs_event_type {
	/* For these two, element.srq is really the struct softverbs_nvme_ctrl. */
	SOFTVERBS_EVENT_NVME_PCI_ERR = 0x5600,
	SOFTVERBS_EVENT_NVME_TIMEOUT = 0x5601,
	/* element.qp has failed on a command that is not offloaded. */
	SOFTVERBS_EVENT_UNSUPPORTED_NVMF_OP = 0x5602,
};

struct softverbs_nvmf_caps {
	uint32_t ops; /* enum softverbs_nvmf_ops */
	/* An offloaded QP passes other commands to its SRQ, and takes work requests. */
	uint32_t support_non_offload;
	/* For each SRQ. */
	uint32_t max_controllers, max_namespaces;
	/* The bounds of struct softverbs_nvmf_attr. */
	uint32_t min_staging, max_staging;
	uint32_t max_transfer, max_queue_entries;
	uint32_t min_capsule_size, max_capsule_size, max_data_offset;
	/* Any size in this range will do. */
	uint32_t min_extended_block_size, max_extended_block_size;
	uint32_t reserved[11];
};

/* On a device without offload it succeeds, and gives all zeros. */
int softverbs_query_nvmf_caps(struct ibv_context *context, struct softverbs_nvmf_caps *caps);

/* Memory that is registered with IBV_ACCESS_LOCAL_WRITE, laid out as struct ibv_sge. */
struct softverbs_buffer {
	uint64_t addr;
	uint32_t length, lkey;
};

struct softverbs_nvmf_attr {
	uint32_t ops; /* enum softverbs_nvmf_ops */
	/* The most that will be mapped at once. */
	uint32_t max_namespaces;
	/* Identify's IOCCSZ and ICDOFF, times 16. */
	uint32_t capsule_size, data_offset;
	/* The most data in a command, and the most entries in a host's queue. */
	uint32_t max_transfer, queue_entries;
	/* The device's until the SRQ is destroyed. Each command with data takes max_transfer bytes of it. */
	struct softverbs_buffer staging;
	uint32_t reserved[6];
};

/* ibv_create_srq for one NVMe subsystem. Its receives take CONNECTs and what is not offloaded. */
struct ibv_srq *softverbs_create_nvmf_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init,
					  const struct softverbs_nvmf_attr *attr);

/* An idle I/O queue pair of a drive, aligned to 4 bytes. */
struct softverbs_nvme_ctrl_attr {
	/* Rings of 2 to 65,536 entries, of 64 and of 16 bytes. */
	struct softverbs_buffer submissions, completions;
	/* Doorbells of 4 bytes. */
	struct softverbs_buffer submission_tail, completion_head;
	/* How long a command may take; 0 means 30 s. */
	uint32_t timeout_ms;
	uint32_t reserved[7];
};

struct softverbs_nvme_ctrl {
	struct ibv_srq *srq;
	/* The program's. */
	void *user_context;
	/* The library's. */
	uint32_t events_completed;
};

/* EINVAL for a bad size or alignment. The drive gets each command's data as one SGL data block. */
struct softverbs_nvme_ctrl *softverbs_srq_create_nvme_ctrl(struct ibv_srq *srq,
							   const struct softverbs_nvme_ctrl_attr *attr);

/*
 * EBUSY while a namespace is mapped, a working drive has commands, or an event is unacknowledged;
 * ENOENT if the SRQ has no such controller. After an event, stop the drive first.
 */
int softverbs_srq_remove_nvme_ctrl(struct ibv_srq *srq, struct softverbs_nvme_ctrl *ctrl);

/*
 * Serves the hosts' namespace front_nsid from the drive's back_nsid. EEXIST if the SRQ has
 * front_nsid, ENOTSUP for the size, ENOMEM past max_namespaces.
 */
int softverbs_map_nvmf_nsid(struct softverbs_nvme_ctrl *ctrl, uint32_t front_nsid, uint32_t back_nsid,
			    uint32_t extended_block_size);
/* ENOENT if it isn't mapped to this controller. */
int softverbs_unmap_nvmf_nsid(struct softverbs_nvme_ctrl *ctrl, uint32_t front_nsid);

/*
 * Offloads a QP whose CONNECT has arrived, with that command's queue ID and number of entries. Send
 * the response next: without support_non_offload, it is the last request that the QP takes. EINVAL
 * unless the QP is on an SRQ from softverbs_create_nvmf_srq.
 */
int softverbs_qp_set_nvmf(struct ibv_qp *qp, uint16_t queue_id, uint32_t entries);

/* Gives the submission queue head for the program's own responses on an offloaded QP. */
int softverbs_query_nvmf_head(struct ibv_qp *qp, uint16_t *head);

/* A software NVMe drive to put behind a controller. Its one namespace, number 1, is a file. */

struct softverbs_nvme_drive {
	uint64_t blocks;
	/* For softverbs_map_nvmf_nsid. */
	uint32_t extended_block_size;
};

struct softverbs_nvme_drive_attr {
	const char *path;
	/* The data of a new file. One that exists is never resized. */
	uint64_t size;
	/* All 0 for the format that the file was made with, or else plain blocks of 512 bytes. */
	uint32_t block_size, metadata_size, protection;
	uint32_t read_only;
	/* Where the identity and format are kept; NULL means beside the file. */
	const char *record_path;
	uint32_t reserved[6];
};

/* Zeroes the completion ring and the doorbells, and serves them. Create the controller afterwards. */
struct softverbs_nvme_drive *softverbs_open_nvme_drive(struct ibv_pd *pd, const struct softverbs_nvme_drive_attr *attr,
						       const struct softverbs_nvme_ctrl_attr *queues);

enum softverbs_nvme_drive_state {
	SOFTVERBS_DRIVE_RUNNING,
	/* It fetches no commands. */
	SOFTVERBS_DRIVE_STALLED,
	/* It has dropped off its bus, for good. */
	SOFTVERBS_DRIVE_FAILED,
};

/* state is an enum softverbs_nvme_drive_state. */
int softverbs_set_nvme_drive_state(struct softverbs_nvme_drive *drive, uint32_t state);

/* Waits for the commands that it has fetched, and flushes. It is gone even if that fails. */
int softverbs_close_nvme_drive(struct softverbs_nvme_drive *drive);

#ifdef __cplusplus
}
#endif

#endif
