/* Name resolution, which is the C library's own. */
#include "library.h"

#include <netdb.h>

PUBLIC void rdma_freeaddrinfo(struct rdma_addrinfo *list)
{
	for (struct rdma_addrinfo *next; list; list = next) {
		next = list->ai_next;
		free(list->ai_src_addr);
		free(list->ai_dst_addr);
		free(list);
	}
}

/* Fills in an address, unless there is one already. */
static bool set_address(struct sockaddr **to, socklen_t *to_length, const struct sockaddr *from, socklen_t length)
{
	if (*to || !from || !length)
		return true;
	*to = calloc(1, length > sizeof(struct sockaddr_storage) ? length : sizeof(struct sockaddr_storage));
	if (!*to)
		return false;
	memcpy(*to, from, length);
	*to_length = length;
	return true;
}

static int look_up(struct rdma_addrinfo *info, const char *node, const char *service)
{
	bool passive = info->ai_flags & RAI_PASSIVE;
	struct addrinfo *found, hints = {
		.ai_flags = (passive ? AI_PASSIVE : 0) | (info->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_family = info->ai_family,
		.ai_socktype = info->ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM,
	};
	int error = getaddrinfo(node, service, &hints, &found);

	if (error)
		return SV_REFUSE(error, gai_strerror(error));
	bool copied = set_address(passive ? &info->ai_src_addr : &info->ai_dst_addr, passive ? &info->ai_src_len : &info->ai_dst_len,
				  found->ai_addr, found->ai_addrlen);
	info->ai_family = found->ai_family;
	freeaddrinfo(found);
	return copied ? 0 : EAI_MEMORY;
}

PUBLIC int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints, struct rdma_addrinfo **result)
{
	if (!result || (!node && !service && !hints))
		return sv_status(SV_REFUSE(EINVAL, "a required argument is null"));
	struct rdma_addrinfo given = hints ? *hints : (struct rdma_addrinfo){0};
	if (given.ai_flags & RAI_SA)
		return sv_status(SV_REFUSE(EOPNOTSUPP, "RoCE has no subnet administrator to ask"));
	struct rdma_addrinfo *info = calloc(1, sizeof *info);
	if (!info)
		return -1;
	bool datagram = given.ai_port_space == RDMA_PS_UDP || given.ai_port_space == RDMA_PS_IPOIB;
	info->ai_flags = given.ai_flags;
	info->ai_family = given.ai_family;
	info->ai_qp_type = given.ai_qp_type ?: datagram ? IBV_QPT_UD : IBV_QPT_RC;
	info->ai_port_space = given.ai_port_space ?: info->ai_qp_type == IBV_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP;
	int error = node || service ? look_up(info, node, service) : 0;
	if (!error && (!set_address(&info->ai_src_addr, &info->ai_src_len, given.ai_src_addr, given.ai_src_len) ||
		       !set_address(&info->ai_dst_addr, &info->ai_dst_len, given.ai_dst_addr, given.ai_dst_len)))
		error = EAI_MEMORY;
	if (error)
		rdma_freeaddrinfo(info);
	else
		*result = info;
	return error;
}

PUBLIC int rdma_resolve_addrinfo(struct sv_cm_id *id, const char *node, const char *service, const struct rdma_addrinfo *hints)
{
	if (hints && hints->ai_flags & RAI_SA)
		return sv_status(SV_REFUSE(EOPNOTSUPP, "RoCE has no subnet administrator to ask"));
	rdma_freeaddrinfo(id->resolved);
	id->resolved = NULL;
	int error = rdma_getaddrinfo(node, service, hints, &id->resolved);
	return write_cm_event(&id->id, error ? RDMA_CM_EVENT_ADDRINFO_ERROR : RDMA_CM_EVENT_ADDRINFO_RESOLVED, error, 0) ?: sv_cm_complete(&id->id);
}

PUBLIC int rdma_query_addrinfo(struct sv_cm_id *id, struct rdma_addrinfo **result)
{
	return id->resolved ? rdma_getaddrinfo(NULL, NULL, id->resolved, result) : sv_status(SV_REFUSE(ENOENT, "the ID has resolved no address"));
}
