/*
 * The layouts of libibverbs, as programs built against rdma-core 44 to 65 expect them. They are
 * declared here so that building needs no rdma-core; test/programs compares the fields and
 * constants with the real headers. Enumerations are plain integers, tables of calls are plain
 * pointers, and a name that starts with sv_ is not rdma-core's.
 */
#pragma once
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

enum {
	IBV_NODE_CA = 1,
	IBV_PORT_ACTIVE = 4,
	IBV_LINK_LAYER_ETHERNET = 2,
	IBV_PORT_CM_SUP = 1 << 16,
	IBV_PORT_IP_BASED_GIDS = 1 << 26,
	IBV_GID_TYPE_ROCE_V1 = 1,
	IBV_GID_TYPE_ROCE_V2 = 2,
	IBV_FORK_UNNEEDED = 2,
	IBV_ATOMIC_HCA = 1,
	IBV_DEVICE_CURR_QP_STATE_MOD = 1 << 7,
	IBV_DEVICE_SYS_IMAGE_GUID = 1 << 11,
	IBV_DEVICE_RC_RNR_NAK_GEN = 1 << 12,
	IBV_DEVICE_SRQ_RESIZE = 1 << 13,
	IBV_DEVICE_MEM_WINDOW = 1 << 17,
	IBV_DEVICE_XRC = 1 << 20,
	IBV_DEVICE_MEM_MGT_EXTENSIONS = 1 << 21,
	IBV_DEVICE_MEM_WINDOW_TYPE_2B = 1 << 24,
	IBV_ODP_SUPPORT = 1,
	IBV_ODP_SUPPORT_IMPLICIT = 2,
	IBV_ODP_SUPPORT_SEND = 1,
	IBV_ODP_SUPPORT_RECV = 2,
	IBV_ODP_SUPPORT_WRITE = 4,
	IBV_ODP_SUPPORT_READ = 8,
	IBV_ODP_SUPPORT_ATOMIC = 16,
	IBV_ODP_SUPPORT_SRQ_RECV = 32,
	IBV_ODP_SUPPORT_FLUSH = 64,
	IBV_ODP_SUPPORT_ATOMIC_WRITE = 128,
	IBV_VALUES_MASK_RAW_CLOCK = 1,

	IBV_EVENT_CQ_ERR = 0,
	IBV_EVENT_COMM_EST = 4,
	IBV_EVENT_PATH_MIG_ERR = 7,
	IBV_EVENT_SRQ_ERR = 14,
	IBV_EVENT_SRQ_LIMIT_REACHED = 15,
	IBV_EVENT_QP_LAST_WQE_REACHED = 16,

	IBV_REREG_MR_CHANGE_TRANSLATION = 1,
	IBV_REREG_MR_CHANGE_PD = 2,
	IBV_REREG_MR_CHANGE_ACCESS = 4,
	IBV_REREG_MR_ERR_INPUT = -1,
	IBV_REREG_MR_ERR_CMD = -4,
	IBV_REG_MR_MASK_IOVA = 1,
	IBV_REG_MR_MASK_ADDR = 2,
	IBV_REG_MR_MASK_BUF = 32,
	IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE = 1,
	IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT = 2,
	IBV_ADVISE_MR_FLAG_FLUSH = 1,
	IBV_MW_TYPE_1 = 1,
	IBV_MW_TYPE_2 = 2,
	IBV_DM_MASK_HANDLE = 1,
	IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS = 1,
	IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT = 2,
	IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC = 4,

	IBV_WC_SEND = 0,
	IBV_WC_RDMA_WRITE = 1,
	IBV_WC_RECV = 128,
	IBV_WC_RECV_RDMA_WITH_IMM = 129,
	IBV_WC_GRH = 1,
	IBV_WC_WITH_IMM = 2,
	IBV_WC_STANDARD_FLAGS = 127,
	IBV_WC_EX_WITH_COMPLETION_TIMESTAMP = 1 << 7,
	IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK = 1 << 11,
	IBV_CQ_INIT_ATTR_MASK_FLAGS = 1,
	IBV_CQ_INIT_ATTR_MASK_PD = 2,
	IBV_CREATE_CQ_ATTR_SINGLE_THREADED = 1,

	IBV_SRQ_MAX_WR = 1,
	IBV_SRQ_LIMIT = 2,
	IBV_SRQ_INIT_ATTR_TYPE = 1,
	IBV_SRQ_INIT_ATTR_PD = 2,
	IBV_SRQ_INIT_ATTR_XRCD = 4,
	IBV_SRQ_INIT_ATTR_CQ = 8,
	IBV_SRQT_BASIC = 0,
	IBV_SRQT_XRC = 1,
	IBV_XRCD_INIT_ATTR_FD = 1,
	IBV_XRCD_INIT_ATTR_OFLAGS = 2,

	IBV_QPT_RC = 2,
	IBV_QPT_UD = 4,
	IBV_QPT_XRC_SEND = 9,
	IBV_QPT_XRC_RECV = 10,
	IBV_QPS_INIT = 1,
	IBV_QPS_RTS = 3,
	IBV_QP_INIT_ATTR_PD = 1,
	IBV_QP_INIT_ATTR_XRCD = 2,
	IBV_QP_INIT_ATTR_CREATE_FLAGS = 4,
	IBV_QP_INIT_ATTR_SEND_OPS_FLAGS = 64,
	IBV_QP_OPEN_ATTR_NUM = 1,
	IBV_QP_OPEN_ATTR_XRCD = 2,
	IBV_QP_OPEN_ATTR_CONTEXT = 4,
	IBV_QP_OPEN_ATTR_TYPE = 8,

	IBV_WR_RDMA_WRITE = 0,
	IBV_WR_RDMA_WRITE_WITH_IMM = 1,
	IBV_WR_SEND = 2,
	IBV_WR_SEND_WITH_IMM = 3,
	IBV_WR_RDMA_READ = 4,
	IBV_WR_ATOMIC_CMP_AND_SWP = 5,
	IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
	IBV_WR_LOCAL_INV = 7,
	IBV_WR_BIND_MW = 8,
	IBV_WR_SEND_WITH_INV = 9,
	IBV_WR_FLUSH = 14,
	IBV_WR_ATOMIC_WRITE = 15,
	IBV_SEND_FENCE = 1,
	IBV_SEND_SIGNALED = 2,
	IBV_SEND_SOLICITED = 4,
	IBV_SEND_INLINE = 8,
};

struct ibv_context;

union ibv_gid { uint8_t raw[16]; uint64_t sv_alignment; };
struct ibv_gid_entry { union ibv_gid gid; uint32_t gid_index, port_num, gid_type, ndev_ifindex; };

struct ibv_device {
	void *_ops[2];
	int node_type, transport_type;
	char name[64], dev_name[64], dev_path[256], ibdev_path[256];
};

struct ibv_device_attr {
	char fw_ver[64];
	uint64_t node_guid, sys_image_guid, max_mr_size, page_size_cap;
	uint32_t vendor_id, vendor_part_id, hw_ver;
	int max_qp, max_qp_wr;
	unsigned device_cap_flags;
	int max_sge, max_sge_rd, max_cq, max_cqe, max_mr, max_pd;
	int max_qp_rd_atom, max_ee_rd_atom, max_res_rd_atom, max_qp_init_rd_atom, max_ee_init_rd_atom, atomic_cap;
	int max_ee, max_rdd, max_mw, max_raw_ipv6_qp, max_raw_ethy_qp;
	int max_mcast_grp, max_mcast_qp_attach, max_total_mcast_qp_attach;
	int max_ah, max_fmr, max_map_per_fmr, max_srq, max_srq_wr, max_srq_sge;
	uint16_t max_pkeys;
	uint8_t local_ca_ack_delay, phys_port_cnt;
};

struct sv_odp_transports { uint32_t rc, uc, ud; };
struct ibv_odp_caps { uint64_t general_caps; struct sv_odp_transports per_transport_caps; };

struct ibv_device_attr_ex {
	struct ibv_device_attr orig_attr;
	uint32_t comp_mask;
	struct ibv_odp_caps odp_caps;
	uint64_t completion_timestamp_mask, hca_core_clock, device_cap_flags_ex;
	uint32_t tso_caps[2];
	uint64_t rss_caps[4];
	uint32_t max_wq_type_rq, packet_pacing_caps[3], raw_packet_caps, tm_caps[5];
	uint16_t cq_mod_caps[2];
	uint64_t max_dm_size;
	uint16_t pci_atomic_caps[3];
	uint32_t xrc_odp_caps, phys_port_cnt_ex;
};

struct ibv_port_attr {
	int state, max_mtu, active_mtu, gid_tbl_len;
	uint32_t port_cap_flags, max_msg_sz, bad_pkey_cntr, qkey_viol_cntr;
	uint16_t pkey_tbl_len, lid, sm_lid;
	uint8_t lmc, max_vl_num, sm_sl, subnet_timeout, init_type_reply;
	uint8_t active_width, active_speed, phys_state, link_layer, flags;
	uint16_t port_cap_flags2;
	uint32_t active_speed_ex;
};

struct ibv_values_ex { uint32_t comp_mask; struct timespec raw_clock; };
struct ibv_async_event { void *element; int event_type; };

struct ibv_pd { struct ibv_context *context; uint32_t handle; };
struct ibv_xrcd { struct ibv_context *context; };
struct ibv_xrcd_init_attr { uint32_t comp_mask; int fd, oflags; };
struct ibv_td { struct ibv_context *context; };
struct ibv_td_init_attr { uint32_t comp_mask; };

struct ibv_parent_domain_init_attr {
	struct ibv_pd *pd;
	struct ibv_td *td;
	uint32_t comp_mask;
	void *(*alloc)(struct ibv_pd *, void *, size_t, size_t, uint64_t);
	void (*free)(struct ibv_pd *, void *, void *, uint64_t);
	void *pd_context;
};

struct ibv_mr { struct ibv_context *context; struct ibv_pd *pd; void *addr; size_t length; uint32_t handle, lkey, rkey; };

struct ibv_mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask, iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah, *buf;
};

struct ibv_mw { struct ibv_context *context; struct ibv_pd *pd; uint32_t rkey, handle; int type; };
struct ibv_mw_bind_info { struct ibv_mr *mr; uint64_t addr, length; unsigned mw_access_flags; };
struct ibv_mw_bind { uint64_t wr_id; unsigned send_flags; struct ibv_mw_bind_info bind_info; };

struct ibv_alloc_dm_attr { size_t length; uint32_t log_align_req, comp_mask; };
struct ibv_dm { struct ibv_context *context; void *memcpy_to_dm, *memcpy_from_dm; uint32_t comp_mask, handle; };

struct ibv_global_route { union ibv_gid dgid; uint32_t flow_label; uint8_t sgid_index, hop_limit, traffic_class; };
struct ibv_ah_attr { struct ibv_global_route grh; uint16_t dlid; uint8_t sl, src_path_bits, static_rate, is_global, port_num; };
struct ibv_ah { struct ibv_context *context; struct ibv_pd *pd; uint32_t handle; };

struct ibv_wc {
	uint64_t wr_id;
	uint32_t status, opcode, vendor_err, byte_len, imm_data, qp_num, src_qp, wc_flags;
	uint16_t pkey_index, slid;
	uint8_t sl, dlid_path_bits;
};

struct ibv_comp_channel { struct ibv_context *context; int fd, refcnt; };

struct ibv_cq {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	void *cq_context;
	uint32_t handle;
	int cqe;
	pthread_mutex_t mutex;
	pthread_cond_t cond;
	uint32_t comp_events_completed, async_events_completed;
};

struct ibv_cq_ex {
	struct ibv_cq sv_base;
	uint32_t comp_mask, status;
	uint64_t wr_id;
	void *start_poll, *next_poll, *end_poll;
	void *read_opcode, *read_vendor_err, *read_byte_len, *read_imm_data, *read_qp_num, *read_src_qp, *read_wc_flags;
	void *read_slid, *read_sl, *read_dlid_path_bits, *read_completion_ts, *read_cvlan, *read_flow_tag, *read_tm_info;
	void *read_completion_wallclock_ns;
};

struct ibv_poll_cq_attr { uint32_t comp_mask; };

struct ibv_cq_init_attr_ex {
	uint32_t cqe;
	void *cq_context;
	struct ibv_comp_channel *channel;
	uint32_t comp_vector;
	uint64_t wc_flags;
	uint32_t comp_mask, flags;
	struct ibv_pd *parent_domain;
};

struct ibv_srq {
	struct ibv_context *context;
	void *srq_context;
	struct ibv_pd *pd;
	uint32_t handle;
	pthread_mutex_t mutex;
	pthread_cond_t cond;
	uint32_t events_completed;
};

struct ibv_srq_attr { uint32_t max_wr, max_sge, srq_limit; };
struct ibv_srq_init_attr { void *srq_context; struct ibv_srq_attr attr; };

struct ibv_srq_init_attr_ex {
	void *srq_context;
	struct ibv_srq_attr attr;
	uint32_t comp_mask, srq_type;
	struct ibv_pd *pd;
	struct ibv_xrcd *xrcd;
	struct ibv_cq *cq;
	uint32_t tm_cap[2];
};

struct ibv_qp {
	struct ibv_context *context;
	void *qp_context;
	struct ibv_pd *pd;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	uint32_t handle, qp_num;
	int state, qp_type;
	pthread_mutex_t mutex;
	pthread_cond_t cond;
	uint32_t events_completed;
};

struct ibv_qp_ex {
	struct ibv_qp qp_base;
	uint64_t comp_mask, wr_id;
	unsigned wr_flags;
	void *wr_atomic_cmp_swp, *wr_atomic_fetch_add, *wr_bind_mw, *wr_local_inv;
	void *wr_rdma_read, *wr_rdma_write, *wr_rdma_write_imm, *wr_send, *wr_send_imm, *wr_send_inv, *wr_send_tso;
	void *wr_set_ud_addr, *wr_set_xrc_srqn, *wr_set_inline_data, *wr_set_inline_data_list, *wr_set_sge, *wr_set_sge_list;
	void *wr_start, *wr_complete, *wr_abort, *wr_atomic_write, *wr_flush;
};

struct ibv_qp_cap { uint32_t max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data; };

struct ibv_qp_init_attr {
	void *qp_context;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	struct ibv_qp_cap cap;
	int qp_type, sq_sig_all;
};

struct ibv_qp_init_attr_ex {
	void *qp_context;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	struct ibv_qp_cap cap;
	int qp_type, sq_sig_all;
	uint32_t comp_mask;
	struct ibv_pd *pd;
	struct ibv_xrcd *xrcd;
	uint32_t create_flags;
	uint16_t max_tso_header;
	void *rwq_ind_tbl;
	uint64_t rx_hash_conf[3];
	uint32_t source_qpn;
	uint64_t send_ops_flags;
};

struct ibv_qp_open_attr { uint32_t comp_mask, qp_num; struct ibv_xrcd *xrcd; void *qp_context; int qp_type; };

struct ibv_qp_attr {
	int qp_state, cur_qp_state, path_mtu, path_mig_state;
	uint32_t qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags;
	struct ibv_qp_cap cap;
	struct ibv_ah_attr ah_attr, alt_ah_attr;
	uint16_t pkey_index, alt_pkey_index;
	uint8_t en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer;
	uint8_t port_num, timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout;
	uint32_t rate_limit;
};

struct ibv_sge { uint64_t addr; uint32_t length, lkey; };
struct ibv_data_buf { void *addr; size_t length; };
struct ibv_recv_wr { uint64_t wr_id; struct ibv_recv_wr *next; struct ibv_sge *sg_list; int num_sge; };

/* The members of ibv_send_wr's unions. The last two are our own, for what only ibv_wr_* can post. */
struct sv_wr_rdma { uint64_t remote_addr; uint32_t rkey; };
struct sv_wr_atomic { uint64_t remote_addr, compare_add, swap; uint32_t rkey; };
struct sv_wr_ud { struct ibv_ah *ah; uint32_t remote_qpn, remote_qkey; };
struct sv_wr_bind { struct ibv_mw *mw; uint32_t rkey; struct ibv_mw_bind_info bind_info; };
struct sv_wr_flush { uint64_t remote_addr, length; uint32_t rkey; uint8_t placement, selectivity; };
struct sv_wr_atomic_write { uint64_t remote_addr, value; uint32_t rkey; };

union sv_wr_target {
	struct sv_wr_rdma rdma;
	struct sv_wr_atomic atomic;
	struct sv_wr_ud ud;
	struct sv_wr_flush flush;
	struct sv_wr_atomic_write atomic_write;
};

struct ibv_send_wr {
	uint64_t wr_id;
	struct ibv_send_wr *next;
	struct ibv_sge *sg_list;
	int num_sge;
	uint32_t opcode, send_flags, imm_data;
	union sv_wr_target wr;
	uint32_t qp_type; /* a union whose one member is the remote_srqn of XRC */
	struct sv_wr_bind bind_mw;
};

struct ibv_context_ops {
	void *_compat_query_device, *_compat_query_port, *sv_unused1[5];
	void *alloc_mw, *bind_mw, *dealloc_mw, *sv_unused2;
	void *poll_cq, *req_notify_cq, *sv_unused3[7];
	void *post_srq_recv, *sv_unused4[4];
	void *post_send, *post_recv, *sv_unused5[5];
};

struct ibv_context {
	struct ibv_device *device;
	struct ibv_context_ops ops;
	int cmd_fd, async_fd, num_comp_vectors;
	pthread_mutex_t mutex;
	void *abi_compat;
};

/* This grows at its start: programs find each call by its distance from context. */
struct verbs_context {
	void *query_port, *advise_mr, *sv_unused2[5];
	void *reg_dm_mr, *alloc_dm, *free_dm, *sv_unused3[4];
	void *alloc_parent_domain, *dealloc_td, *alloc_td, *sv_unused4[7];
	void *query_rt_values, *create_cq_ex, *priv, *query_device_ex, *sv_unused5[4];
	void *open_qp, *create_qp_ex, *get_srq_num, *create_srq_ex, *open_xrcd, *close_xrcd, *sv_unused6;
	size_t sz;
	struct ibv_context context;
};
