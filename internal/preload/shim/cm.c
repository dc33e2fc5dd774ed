/* The calls of librdmacm that may wait: for an event, or on a synchronous ID for their outcome. */
#include "library.h"

PUBLIC struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct rdma_event_channel *channel = NULL;
	int error = SV_CREATE(create_event_channel, &channel);

	return sv_pointer(error, channel);
}

PUBLIC void rdma_destroy_event_channel(struct rdma_event_channel *channel) { SV_CALL(destroy_event_channel, channel); }

PUBLIC int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	if (!channel || !event)
		return sv_status(SV_REFUSE(EINVAL, "a required argument is null"));
	return sv_status(SV_TAKE(channel->fd, take_cm_event, channel, event));
}

static void drop_event(struct rdma_cm_id *id)
{
	if (id && id->event && ((struct sv_cm_id *)id)->synchronous) {
		rdma_ack_cm_event(id->event);
		id->event = NULL;
	}
}

int sv_cm_complete(struct rdma_cm_id *id)
{
	if (!((struct sv_cm_id *)id)->synchronous)
		return 0;
	drop_event(id);
	if (rdma_get_cm_event(id->channel, &id->event))
		return -1;
	int status = id->event->status;
	/* The engine has explained the event. */
	return sv_status(sv_explained(status && id->event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : abs(status)));
}

PUBLIC int rdma_destroy_id(struct rdma_cm_id *id)
{
	if (!id)
		return sv_status(SV_REFUSE(EINVAL, "a required argument is null"));
	if (id->event)
		rdma_ack_cm_event(id->event);
	rdma_freeaddrinfo(((struct sv_cm_id *)id)->resolved);
	return destroy_id(id);
}

PUBLIC int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	if (channel)
		drop_event(id);
	return migrate_id(id, channel);
}

/* The engine resolves at once, so it needs no timeout. */
PUBLIC int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *dest, int timeout)
{
	return resolve_addr(id, source, dest) ?: sv_cm_complete(id);
}

PUBLIC int rdma_resolve_route(struct rdma_cm_id *id, int timeout) { return resolve_route(id) ?: sv_cm_complete(id); }
PUBLIC int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param) { return connect_id(id, param) ?: sv_cm_complete(id); }
PUBLIC int rdma_disconnect(struct rdma_cm_id *id) { return disconnect_id(id) ?: sv_cm_complete(id); }

PUBLIC int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	if (accept_id(id, param))
		return -1;
	/* No event follows the answer to a lookup. */
	return id->qp_type == IBV_QPT_UD ? 0 : sv_cm_complete(id);
}

PUBLIC int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	return join_multicast(id, addr, false, context) ?: sv_cm_complete(id);
}

PUBLIC int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *attr, void *context)
{
	if (attr->comp_mask & ~(RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS))
		return sv_status(SV_REFUSE(EOPNOTSUPP, "comp_mask has an unknown bit"));
	if (attr->comp_mask != (RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) ||
	    attr->join_flags > RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER)
		return sv_status(SV_REFUSE(EINVAL, "joining needs an address and one of the two join flags"));
	return join_multicast(id, attr->addr, attr->join_flags, context) ?: sv_cm_complete(id);
}

PUBLIC int rdma_write_cm_event(struct rdma_cm_id *id, int event, int status, uint64_t argument)
{
	if (event != RDMA_CM_EVENT_USER)
		return sv_status(SV_REFUSE(EINVAL, "a program may write RDMA_CM_EVENT_USER only"));
	return write_cm_event(id, event, status, argument);
}

/* The port is at the same place in both families. */
static uint16_t port_of(const struct sockaddr_storage *addr)
{
	uint16_t port;

	memcpy(&port, (const char *)addr + sizeof addr->ss_family, sizeof port);
	return port;
}

PUBLIC uint16_t rdma_get_src_port(struct rdma_cm_id *id) { return port_of(&id->route.addr.src_storage); }
PUBLIC uint16_t rdma_get_dst_port(struct rdma_cm_id *id) { return port_of(&id->route.addr.dst_storage); }
