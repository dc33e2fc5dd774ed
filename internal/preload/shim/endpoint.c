/* librdmacm's conveniences: an ID with its queues, made of the other public calls. */
#include "library.h"

static int make_cq(struct rdma_cm_id *id, struct ibv_comp_channel **channel, struct ibv_cq **cq, uint32_t depth)
{
	if (!depth || *cq)
		return 0;
	*channel = ibv_create_comp_channel(id->verbs);
	if (!*channel)
		return -1;
	*cq = ibv_create_cq(id->verbs, depth, id, *channel, 0);
	return *cq ? 0 : -1;
}

static void destroy_cqs(struct rdma_cm_id *id)
{
	int saved = errno;

	if (id->send_cq && id->send_cq != id->recv_cq)
		ibv_destroy_cq(id->send_cq);
	if (id->recv_cq)
		ibv_destroy_cq(id->recv_cq);
	if (id->send_cq_channel && id->send_cq_channel != id->recv_cq_channel)
		ibv_destroy_comp_channel(id->send_cq_channel);
	if (id->recv_cq_channel)
		ibv_destroy_comp_channel(id->recv_cq_channel);
	id->send_cq = NULL;
	id->recv_cq = NULL;
	id->send_cq_channel = NULL;
	id->recv_cq_channel = NULL;
	errno = saved;
}

PUBLIC void rdma_destroy_qp(struct rdma_cm_id *id)
{
	int saved = errno;

	if (id->qp)
		ibv_destroy_qp(id->qp);
	id->qp = NULL;
	destroy_cqs(id);
	errno = saved;
}

/* A datagram QP needs no peer, so it goes all the way. */
static int prepare_qp(struct rdma_cm_id *id)
{
	for (int state = IBV_QPS_INIT; state <= (id->qp_type == IBV_QPT_UD ? IBV_QPS_RTS : IBV_QPS_INIT); state++) {
		struct ibv_qp_attr attr = {.qp_state = state};
		int mask;
		if (rdma_init_qp_attr(id, &attr, &mask) || ibv_modify_qp(id->qp, &attr, mask))
			return -1;
	}
	return 0;
}

PUBLIC int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	if (!id || !attr)
		return sv_status(SV_REFUSE(EINVAL, "a required argument is null"));
	if (id->qp || !id->verbs)
		return sv_status(SV_REFUSE(EINVAL, "the ID must be on a device, and have no QP yet"));
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd)
		attr->pd = id->pd;
	attr->comp_mask |= IBV_QP_INIT_ATTR_PD;
	if (attr->pd->context != id->verbs)
		return sv_status(SV_REFUSE(EINVAL, "the protection domain must be of id->verbs, not of another context"));
	if (make_cq(id, &id->send_cq_channel, &id->send_cq, attr->send_cq ? 0 : attr->cap.max_send_wr) ||
	    make_cq(id, &id->recv_cq_channel, &id->recv_cq, attr->recv_cq ? 0 : attr->cap.max_recv_wr)) {
		destroy_cqs(id);
		return -1;
	}
	attr->send_cq = attr->send_cq ?: id->send_cq;
	attr->recv_cq = attr->recv_cq ?: id->recv_cq;
	attr->srq = attr->srq ?: id->srq;
	id->qp = create_qp_ex(id->verbs, attr);
	if (id->qp)
		id->qp_type = attr->qp_type;
	if (!id->qp || prepare_qp(id)) {
		rdma_destroy_qp(id);
		return -1;
	}
	id->pd = attr->pd;
	return 0;
}

PUBLIC int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex extended = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};

	if (!attr)
		return sv_status(SV_REFUSE(EINVAL, "a required argument is null"));
	memcpy(&extended, attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	if (rdma_create_qp_ex(id, &extended))
		return -1;
	memcpy(attr, &extended, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	return 0;
}

PUBLIC int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	if (!id || id->srq || !id->verbs || (pd && pd->context != id->verbs))
		return sv_status(SV_REFUSE(EINVAL, "the ID must be on a device and have no SRQ yet, and the domain must be of id->verbs"));
	id->srq = ibv_create_srq(pd ?: id->pd, attr);
	if (!id->srq)
		return -1;
	id->pd = id->srq->pd;
	return 0;
}

PUBLIC int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	if (attr->comp_mask & ~(IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD) || (attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE && attr->srq_type))
		return sv_status(SV_REFUSE(EOPNOTSUPP, "softverbs has basic SRQs only"));
	return rdma_create_srq(id, attr->comp_mask & IBV_SRQ_INIT_ATTR_PD ? attr->pd : NULL, (struct ibv_srq_init_attr *)attr);
}

PUBLIC void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq)
		ibv_destroy_srq(id->srq);
	id->srq = NULL;
}

PUBLIC void rdma_destroy_ep(struct rdma_cm_id *id)
{
	int saved = errno;

	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
	errno = saved;
}

static int prepare_listener(struct sv_cm_id *listener, struct rdma_addrinfo *info, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (rdma_bind_addr(&listener->id, info->ai_src_addr))
		return -1;
	listener->qp_pd = pd;
	listener->id.pd = pd ?: listener->id.pd;
	listener->makes_qps = attr != NULL;
	if (attr)
		listener->qp_attr = *attr;
	return 0;
}

static int prepare_client(struct rdma_cm_id *id, struct rdma_addrinfo *info, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (rdma_resolve_addr(id, info->ai_src_addr, info->ai_dst_addr, 0) || rdma_resolve_route(id, 0))
		return -1;
	return attr ? rdma_create_qp(id, pd, attr) : 0;
}

PUBLIC int rdma_create_ep(struct rdma_cm_id **result, struct rdma_addrinfo *info, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct rdma_cm_id *id;

	if (!result || !info)
		return sv_status(SV_REFUSE(EINVAL, "a required argument is null"));
	if (info->ai_qp_type > IBV_QPT_UD)
		return sv_status(SV_REFUSE(EOPNOTSUPP, "softverbs has no such QP type"));
	if (rdma_create_id(NULL, &id, NULL, info->ai_port_space))
		return -1;
	id->qp_type = info->ai_qp_type ?: id->qp_type;
	if (attr)
		attr->qp_type = id->qp_type;
	if (info->ai_flags & RAI_PASSIVE ? prepare_listener((struct sv_cm_id *)id, info, pd, attr) : prepare_client(id, info, pd, attr)) {
		rdma_destroy_ep(id);
		return -1;
	}
	*result = id;
	return 0;
}

PUBLIC int rdma_get_request(struct sv_cm_id *listener, struct rdma_cm_id **result)
{
	if (!listener || !listener->synchronous)
		return sv_status(SV_REFUSE(EINVAL, "the listener must be an ID without an event channel"));
	if (sv_cm_complete(&listener->id))
		return -1;
	struct rdma_cm_event *event = listener->id.event;
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return sv_status(SV_REFUSE(EINVAL, "the listener's next event is not a request"));
	struct rdma_cm_id *id = event->id;
	struct ibv_qp_init_attr attr = listener->qp_attr;
	listener->id.event = NULL;
	id->event = event;
	if (listener->makes_qps && rdma_create_qp(id, listener->qp_pd, &attr)) {
		rdma_destroy_ep(id);
		return -1;
	}
	*result = id;
	return 0;
}
