/* The ABI's names for its numbers. Scripts match these, so they are libibverbs' and librdmacm's. */
#include "library.h"

#define NAMES(function, unknown, ...) \
	PUBLIC const char *function(int value) \
	{ \
		static const char *const names[] = {__VA_ARGS__}; \
		return (unsigned)value < COUNT(names) && names[value] ? names[value] : unknown; \
	}

NAMES(ibv_node_type_str, "unknown", NULL, "InfiniBand channel adapter", "InfiniBand switch", "InfiniBand router", "iWARP NIC",
      "usNIC", "usNIC UDP", "unspecified")

NAMES(ibv_port_state_str, "unknown", "no state change (NOP)", "down", "init", "armed", "active", "active defer")

NAMES(ibv_event_type_str, "unknown", "CQ error", "local work queue catastrophic error", "invalid request local work queue error",
      "local access violation work queue error", "communication established", "send queue drained", "path migrated",
      "path migration request error", "local catastrophic error", "port active", "port error", "LID change", "P_Key change",
      "SM change", "SRQ catastrophic error", "SRQ limit reached", "last WQE reached", "client reregistration",
      "GID table change", "WQ fatal", "device speed change")

NAMES(ibv_wc_status_str, "unknown", "success", "local length error", "local QP operation error", "local EE context operation error",
      "local protection error", "Work Request Flushed Error", "memory management operation error", "bad response error",
      "local access error", "remote invalid request error", "remote access error", "remote operation error",
      "transport retry counter exceeded", "RNR retry counter exceeded", "local RDD violation error", "remote invalid RD request",
      "aborted error", "invalid EE context number", "invalid EE context state", "fatal error", "response timeout error",
      "general error", "TM error", "TM software rendezvous")

#define CM(name) "RDMA_CM_EVENT_" #name
NAMES(rdma_event_str, "UNKNOWN EVENT", CM(ADDR_RESOLVED), CM(ADDR_ERROR), CM(ROUTE_RESOLVED), CM(ROUTE_ERROR), CM(CONNECT_REQUEST),
      CM(CONNECT_RESPONSE), CM(CONNECT_ERROR), CM(UNREACHABLE), CM(REJECTED), CM(ESTABLISHED), CM(DISCONNECTED), CM(DEVICE_REMOVAL),
      CM(MULTICAST_JOIN), CM(MULTICAST_ERROR), CM(ADDR_CHANGE), CM(TIMEWAIT_EXIT), CM(ADDRINFO_RESOLVED), CM(ADDRINFO_ERROR),
      CM(USER), CM(INTERNAL))

/* By enum ibv_rate: each rate in Mb/s, and as a multiple of 2.5 Gb/s where it has one. */
static const int mbps[] = {-1, -1, 2500, 10000, 30000, 5000, 20000, 40000, 60000, 80000, 120000, 14062, 56250, 112500, 168750,
			   25781, 103125, 206250, 309375, 28125, 53125, 425000, 637500, 850000, 1275000};
static const int multiples[] = {-1, -1, 1, 4, 12, 2, 8, 16, 24, 32, 48, -1, -1, -1, -1, -1, -1, -1, -1, 11, 20, 160, 240, 320, 480};

static int rate_with(const int *table, int value)
{
	for (size_t rate = 0; value > 0 && rate < COUNT(mbps); rate++)
		if (table[rate] == value)
			return rate;
	return 0;
}

PUBLIC int ibv_rate_to_mbps(unsigned rate) { return rate < COUNT(mbps) ? mbps[rate] : -1; }
PUBLIC int ibv_rate_to_mult(unsigned rate) { return rate < COUNT(multiples) ? multiples[rate] : -1; }
PUBLIC int mbps_to_ibv_rate(int value) { return rate_with(mbps, value); }
PUBLIC int mult_to_ibv_rate(int value) { return rate_with(multiples, value); }
