/* The layouts of librdmacm, declared as verbs_abi.h declares those of libibverbs. */
#pragma once
#include <sys/socket.h>

#include "verbs_abi.h"

enum {
	RDMA_CM_EVENT_ADDR_RESOLVED = 0,
	RDMA_CM_EVENT_ADDR_ERROR = 1,
	RDMA_CM_EVENT_ROUTE_RESOLVED = 2,
	RDMA_CM_EVENT_ROUTE_ERROR = 3,
	RDMA_CM_EVENT_CONNECT_REQUEST = 4,
	RDMA_CM_EVENT_CONNECT_RESPONSE = 5,
	RDMA_CM_EVENT_CONNECT_ERROR = 6,
	RDMA_CM_EVENT_UNREACHABLE = 7,
	RDMA_CM_EVENT_REJECTED = 8,
	RDMA_CM_EVENT_ESTABLISHED = 9,
	RDMA_CM_EVENT_DISCONNECTED = 10,
	RDMA_CM_EVENT_DEVICE_REMOVAL = 11,
	RDMA_CM_EVENT_MULTICAST_JOIN = 12,
	RDMA_CM_EVENT_MULTICAST_ERROR = 13,
	RDMA_CM_EVENT_ADDR_CHANGE = 14,
	RDMA_CM_EVENT_TIMEWAIT_EXIT = 15,
	RDMA_CM_EVENT_ADDRINFO_RESOLVED = 16,
	RDMA_CM_EVENT_ADDRINFO_ERROR = 17,
	RDMA_CM_EVENT_USER = 18,

	RDMA_PS_IPOIB = 0x0002,
	RDMA_PS_TCP = 0x0106,
	RDMA_PS_UDP = 0x0111,
	RDMA_MAX_RESP_RES = 0xff,

	RDMA_OPTION_ID = 0,
	RDMA_OPTION_ID_TOS = 0,
	RDMA_OPTION_ID_REUSEADDR = 1,
	RDMA_OPTION_ID_AFONLY = 2,
	RDMA_OPTION_ID_ACK_TIMEOUT = 3,

	RDMA_CM_JOIN_MC_ATTR_ADDRESS = 1,
	RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS = 2,
	RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER = 1,

	RAI_PASSIVE = 1,
	RAI_NUMERICHOST = 2,
	RAI_SA = 16,
};

struct ibv_sa_path_rec {
	union ibv_gid dgid, sgid;
	uint16_t dlid, slid;
	int raw_traffic;
	uint32_t flow_label;
	uint8_t hop_limit, traffic_class;
	int reversible;
	uint8_t numb_path;
	uint16_t pkey;
	uint8_t sl, mtu_selector, mtu, rate_selector, rate, packet_life_time_selector, packet_life_time, preference;
};

struct rdma_ib_addr { union ibv_gid sgid, dgid; uint16_t pkey; };
struct rdma_addr { struct sockaddr_storage src_storage, dst_storage; struct rdma_ib_addr addr; };
struct rdma_route { struct rdma_addr addr; struct ibv_sa_path_rec *path_rec; int num_paths; };
struct rdma_event_channel { int fd; };

struct rdma_cm_id {
	struct ibv_context *verbs;
	struct rdma_event_channel *channel;
	void *context;
	struct ibv_qp *qp;
	struct rdma_route route;
	int ps;
	uint8_t port_num;
	struct rdma_cm_event *event;
	struct ibv_comp_channel *send_cq_channel;
	struct ibv_cq *send_cq;
	struct ibv_comp_channel *recv_cq_channel;
	struct ibv_cq *recv_cq;
	struct ibv_srq *srq;
	struct ibv_pd *pd;
	int qp_type;
};

struct rdma_conn_param {
	void *private_data;
	uint8_t private_data_len, responder_resources, initiator_depth, flow_control, retry_count, rnr_retry_count, srq;
	uint32_t qp_num;
};

struct rdma_ud_param { void *private_data; uint8_t private_data_len; struct ibv_ah_attr ah_attr; uint32_t qp_num, qkey; };
union sv_cm_param { struct rdma_conn_param conn; struct rdma_ud_param ud; uint64_t arg; };
struct rdma_cm_event { struct rdma_cm_id *id, *listen_id; int event, status; union sv_cm_param param; };
struct rdma_cm_join_mc_attr_ex { uint32_t comp_mask, join_flags; struct sockaddr *addr; };

struct rdma_addrinfo {
	int ai_flags, ai_family, ai_qp_type, ai_port_space;
	socklen_t ai_src_len, ai_dst_len;
	struct sockaddr *ai_src_addr, *ai_dst_addr;
	char *ai_src_canonname, *ai_dst_canonname;
	size_t ai_route_len;
	void *ai_route;
	size_t ai_connect_len;
	void *ai_connect;
	struct rdma_addrinfo *ai_next;
};
