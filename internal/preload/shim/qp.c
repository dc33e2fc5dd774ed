/* Queue pairs and classic posting. Receives go into a ring that the engine reads, with no call. */
#include "library.h"

#include <sched.h>

static bool init_receives(struct sv_qp *qp)
{
	struct sv_receives *ring = &qp->receives;

	while (ring->mask + 1 < qp->cap.max_recv_wr)
		ring->mask = ring->mask << 1 | 1;
	ring->stride = sizeof(struct sv_receive) + qp->cap.max_recv_sge * sizeof(struct ibv_sge);
	ring->slots = sv_buffer_get(&ring->buffer, qp->ex.qp_base.pd, (size_t)(ring->mask + 1) * ring->stride, SV_BUFFER_RECEIVES);
	return ring->slots;
}

struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct sv_qp *qp;

	if (attr->qp_type == IBV_QPT_XRC_RECV)
		return sv_errno(SV_CREATE(create_xrc_target, &qp, attr)) ? NULL : &qp->ex.qp_base;
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) && attr->qp_type > IBV_QPT_UD && attr->qp_type != IBV_QPT_XRC_SEND)
		return sv_pointer(SV_REFUSE(EOPNOTSUPP, "softverbs has no such QP type"), NULL);
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD))
		return sv_pointer(SV_REFUSE(EINVAL, "comp_mask must name a protection domain"), NULL);
	if (sv_errno(SV_CREATE(create_qp, &qp, attr)))
		return NULL;
	if (init_receives(qp) && (!(attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) || sv_builder_init(qp)))
		return &qp->ex.qp_base;
	ibv_destroy_qp(&qp->ex.qp_base);
	return sv_pointer(SV_REFUSE(ENOMEM, "there is no memory for the QP's queues"), NULL);
}

PUBLIC struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex extended = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};

	if (!attr)
		return sv_pointer(SV_REFUSE(EINVAL, "a required argument is null"), NULL);
	memcpy(&extended, attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	struct ibv_qp *qp = create_qp_ex(NULL, &extended);
	attr->cap = extended.cap;
	return qp;
}

PUBLIC struct ibv_qp_ex *ibv_qp_to_qp_ex(struct sv_qp *qp) { return qp->builder.requests ? &qp->ex : NULL; }

PUBLIC int ibv_destroy_qp(struct ibv_qp *qp)
{
	if (!qp)
		return sv_errno(SV_REFUSE(EINVAL, "a required argument is null"));
	struct sv_buffer receives = ((struct sv_qp *)qp)->receives.buffer, requests = ((struct sv_qp *)qp)->builder.buffer;
	int error = destroy_qp(qp);
	if (!error) {
		sv_buffer_put(receives);
		sv_buffer_put(requests);
	}
	return error;
}

/* Only a message's last byte is sure to be placed last. */
PUBLIC int ibv_query_qp_data_in_order(struct ibv_qp *qp, int opcode, uint32_t flags) { return 0; }

int post_send(struct sv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad)
{
	bool is_live = sv_is_live(&qp->handle);

	sv_order_requests(qp);
	if (is_live && list && !(list = sv_fast_post(qp, list)))
		return 0;
	struct ibv_send_wr *failed = list;
	int error = is_live ? SV_CALL(post_send, qp, list, &failed) : SV_REFUSE_STALE;

	if (error && bad)
		*bad = failed;
	return sv_errno(error);
}

int post_srq_recv(struct sv_srq *srq, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	struct ibv_recv_wr *failed = list;

	sv_happens_before(&sv_order_of_receives);
	int error = sv_is_live(&srq->handle) ? SV_CALL(post_srq_recv, srq, list, &failed) : SV_REFUSE_STALE;

	if (error && bad)
		*bad = failed;
	return sv_errno(error);
}

static int queue_receive(struct sv_qp *qp, const struct ibv_recv_wr *wr)
{
	struct sv_receives *ring = &qp->receives;

	if (!sv_is_live(&qp->handle))
		return SV_REFUSE_STALE;
	if (__atomic_load_n(&ring->mode, __ATOMIC_ACQUIRE) == SV_RECEIVES_REFUSED)
		return SV_REFUSE(EINVAL, "a QP takes no receives in the RESET state, nor if it has an SRQ");
	if ((uint32_t)wr->num_sge > qp->cap.max_recv_sge || (wr->num_sge && !wr->sg_list))
		return SV_REFUSE(EINVAL, "the scatter list is null, or longer than the QP's max_recv_sge");
	uint32_t unpolled = __atomic_load_n(&ring->unpolled, __ATOMIC_ACQUIRE);
	if (ring->tail - __atomic_load_n(&ring->head, __ATOMIC_ACQUIRE) + unpolled >= qp->cap.max_recv_wr)
		return SV_REFUSE(ENOMEM, "the receive queue is full: it holds max_recv_wr requests");
	struct sv_receive *slot = (void *)(ring->slots + (size_t)(ring->tail & ring->mask) * ring->stride);
	*slot = (struct sv_receive){wr->wr_id, wr->num_sge};
	for (int i = 0; i < wr->num_sge; i++)
		((struct ibv_sge *)(slot + 1))[i] = wr->sg_list[i];
	__atomic_store_n(&ring->tail, ring->tail + 1, __ATOMIC_RELEASE);
	return 0;
}

/* The checker must see each receive as it is posted. */
static int post_recv_in_engine(struct sv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	struct ibv_recv_wr *failed = list;
	int error = sv_is_live(&qp->handle) ? SV_CALL(post_recv, qp, list, &failed) : SV_REFUSE_STALE;

	if (error && bad)
		*bad = failed;
	return sv_errno(error);
}

int post_recv(struct sv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad)
{
	struct sv_receives *ring = &qp->receives;
	int error = SV_INJECT("ibv_post_recv");

	if (error && bad)
		*bad = list;
	if (error)
		return sv_errno(error);
	sv_happens_before(qp->ex.qp_base.recv_cq);
	if (__builtin_expect(sv_tools & SV_CHECKER, 0))
		return post_recv_in_engine(qp, list, bad);
	while (__atomic_exchange_n(&ring->lock, 1, __ATOMIC_ACQUIRE))
		sched_yield();
	while (list && !(error = queue_receive(qp, list)))
		list = list->next;
	/* Either a QP that fails now sees these receives, or this sees that it has failed. */
	__atomic_store_n(&ring->lock, 0, __ATOMIC_RELEASE);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (__atomic_load_n(&ring->mode, __ATOMIC_RELAXED) == SV_RECEIVES_FLUSHED && sv_is_live(&qp->handle))
		SV_CALL(flush_receives, qp);
	if (error && bad)
		*bad = list;
	return sv_errno(error);
}
