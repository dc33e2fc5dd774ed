/* The ibv_wr_* calls. They build requests here, and ibv_wr_complete posts them in one call. */
#include "library.h"

static void start(struct sv_qp *qp)
{
	struct sv_builder *b = &qp->builder;

	pthread_mutex_lock(&qp->ex.qp_base.mutex);
	b->count = b->error = 0;
	b->current = NULL;
	b->arena_next = b->arena;
}

static void abort_batch(struct sv_qp *qp) { pthread_mutex_unlock(&qp->ex.qp_base.mutex); }

static int post_built(struct sv_qp *qp)
{
	uint32_t posted = sv_fast_post_built(qp);

	return posted && posted == qp->builder.count ? 0 : SV_CALL(post_built, qp, posted);
}

static int complete(struct sv_qp *qp)
{
	sv_order_requests(qp);
	int error = sv_explained(qp->builder.error) ?: sv_is_live(&qp->handle) ? post_built(qp) : SV_REFUSE_STALE;

	abort_batch(qp);
	return sv_errno(error);
}

/* After an error, requests are built in a spare slot and never posted. */
static struct ibv_send_wr *begin(struct sv_qp *qp, uint32_t opcode)
{
	struct sv_builder *b = &qp->builder;

	if (!b->error && !(b->operations >> opcode & 1))
		b->error = SV_REFUSE(EOPNOTSUPP, "the operation is not among the QP's send_ops_flags");
	if (!b->error && b->count == qp->cap.max_send_wr)
		b->error = SV_REFUSE(ENOMEM, "the batch is longer than max_send_wr");
	struct ibv_send_wr *wr = b->current = &b->requests[b->error ? qp->cap.max_send_wr : b->count++];
	wr->wr_id = qp->ex.wr_id;
	wr->opcode = opcode;
	wr->send_flags = qp->ex.wr_flags & ~IBV_SEND_INLINE;
	wr->num_sge = 0;
	wr->wr.ud.ah = NULL;
	wr->qp_type = 0;
	return wr;
}

void sv_builder_begin(struct sv_qp *qp, uint32_t opcode) { begin(qp, opcode); }

static struct ibv_send_wr *begin_remote(struct sv_qp *qp, uint32_t opcode, uint32_t rkey, uint64_t addr)
{
	struct ibv_send_wr *wr = begin(qp, opcode);

	wr->wr.rdma = (struct sv_wr_rdma){addr, rkey};
	return wr;
}

static void rdma_read(struct sv_qp *qp, uint32_t rkey, uint64_t addr) { begin_remote(qp, IBV_WR_RDMA_READ, rkey, addr); }
static void rdma_write(struct sv_qp *qp, uint32_t rkey, uint64_t addr) { begin_remote(qp, IBV_WR_RDMA_WRITE, rkey, addr); }
static void rdma_write_imm(struct sv_qp *qp, uint32_t rkey, uint64_t addr, uint32_t imm) { begin_remote(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, addr)->imm_data = imm; }
static void send_plain(struct sv_qp *qp) { begin(qp, IBV_WR_SEND); }
static void send_imm(struct sv_qp *qp, uint32_t imm) { begin(qp, IBV_WR_SEND_WITH_IMM)->imm_data = imm; }
static void send_inv(struct sv_qp *qp, uint32_t rkey) { begin(qp, IBV_WR_SEND_WITH_INV)->imm_data = rkey; }
static void local_inv(struct sv_qp *qp, uint32_t rkey) { begin(qp, IBV_WR_LOCAL_INV)->imm_data = rkey; }
static void unsupported(struct sv_qp *qp) { qp->builder.error = SV_REFUSE(EOPNOTSUPP, "softverbs doesn't have this operation"); }

static void compare_swap(struct sv_qp *qp, uint32_t rkey, uint64_t addr, uint64_t compare, uint64_t swap)
{
	begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP)->wr.atomic = (struct sv_wr_atomic){addr, compare, swap, rkey};
}

static void fetch_add(struct sv_qp *qp, uint32_t rkey, uint64_t addr, uint64_t add)
{
	begin(qp, IBV_WR_ATOMIC_FETCH_AND_ADD)->wr.atomic = (struct sv_wr_atomic){addr, add, 0, rkey};
}

static void bind_window(struct sv_qp *qp, struct ibv_mw *mw, uint32_t rkey, const struct ibv_mw_bind_info *info)
{
	begin(qp, IBV_WR_BIND_MW)->bind_mw = (struct sv_wr_bind){mw, rkey, *info};
}

static void atomic_write(struct sv_qp *qp, uint32_t rkey, uint64_t addr, const void *bytes)
{
	uint64_t value;

	memcpy(&value, bytes, sizeof value);
	begin(qp, IBV_WR_ATOMIC_WRITE)->wr.atomic_write = (struct sv_wr_atomic_write){addr, value, rkey};
}

static void flush(struct sv_qp *qp, uint32_t rkey, uint64_t addr, size_t length, uint8_t placement, uint8_t selectivity)
{
	begin(qp, IBV_WR_FLUSH)->wr.flush = (struct sv_wr_flush){addr, length, rkey, placement, selectivity};
}

/* Says whether the request in hand can take a setting. */
static bool settable(struct sv_builder *b, bool valid)
{
	if (!b->error && (!b->current || !valid))
		b->error = SV_REFUSE(EINVAL, "an ibv_wr_set call has no request to apply to, doesn't suit it, or exceeds the QP's limits");
	return !b->error;
}

/* The same for data that the request may be too small for. */
static bool fits(struct sv_builder *b, size_t size, size_t most)
{
	if (settable(b, true) && size > most)
		b->error = b->oversize_error;
	return !b->error;
}

static void set_ud_addr(struct sv_qp *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	if (settable(&qp->builder, qp->ex.qp_base.qp_type == IBV_QPT_UD))
		qp->builder.current->wr.ud = (struct sv_wr_ud){ah, qpn, qkey};
}

static void set_xrc_srqn(struct sv_qp *qp, uint32_t srq)
{
	if (settable(&qp->builder, qp->ex.qp_base.qp_type == IBV_QPT_XRC_SEND))
		qp->builder.current->qp_type = srq;
}

static size_t in_entries(size_t bytes) { return (bytes + sizeof(struct ibv_sge) - 1) / sizeof(struct ibv_sge); }

/* Gives the request a scatter list, with room for more entries behind it. Setting one again reuses its place. */
static struct ibv_sge *make_list(struct sv_builder *b, size_t count, size_t spare)
{
	struct ibv_send_wr *wr = b->current;

	if (wr->num_sge == 0)
		wr->sg_list = (struct ibv_sge *)b->arena_next;
	wr->num_sge = count;
	wr->send_flags &= ~IBV_SEND_INLINE;
	b->arena_next = (char *)(wr->sg_list + count + spare);
	return wr->sg_list;
}

static void set_sge_list(struct sv_qp *qp, size_t count, const struct ibv_sge *list)
{
	if (fits(&qp->builder, count, qp->cap.max_send_sge))
		memcpy(make_list(&qp->builder, count, 0), list, count * sizeof *list);
}

static void set_sge(struct sv_qp *qp, uint32_t lkey, uint64_t addr, uint32_t length)
{
	if (settable(&qp->builder, true))
		*make_list(&qp->builder, 1, 0) = (struct ibv_sge){addr, length, lkey};
}

static void set_inline_data_list(struct sv_qp *qp, size_t count, const struct ibv_data_buf *list)
{
	size_t length = 0, most = qp->cap.max_inline_data;

	for (size_t i = 0; i < count; i++)
		length += list[i].length <= most ? list[i].length : most + 1;
	if (!fits(&qp->builder, length, most))
		return;
	struct ibv_sge *sge = make_list(&qp->builder, 1, in_entries(length));
	char *next = (char *)(sge + 1);
	*sge = (struct ibv_sge){(uintptr_t)next, length};
	for (size_t i = 0; i < count; i++)
		next = mempcpy(next, list[i].addr, list[i].length);
	qp->builder.current->send_flags |= IBV_SEND_INLINE;
}

static void set_inline_data(struct sv_qp *qp, void *addr, size_t length) { set_inline_data_list(qp, 1, &(struct ibv_data_buf){addr, length}); }

bool sv_builder_init(struct sv_qp *qp)
{
	struct sv_builder *b = &qp->builder;
	size_t slots = qp->cap.max_send_wr + 1, entries = qp->cap.max_send_sge + in_entries(qp->cap.max_inline_data);
	size_t size = slots * (sizeof *b->requests + entries * sizeof(struct ibv_sge));

	if (!(b->requests = sv_buffer_get(&b->buffer, qp->ex.qp_base.pd, size, SV_BUFFER_REQUESTS)))
		return false;
	b->arena = (char *)(b->requests + slots);
	qp->ex = (struct ibv_qp_ex){
		.qp_base = qp->ex.qp_base, .wr_start = start, .wr_complete = complete, .wr_abort = abort_batch,
		.wr_rdma_read = rdma_read, .wr_rdma_write = rdma_write, .wr_rdma_write_imm = rdma_write_imm,
		.wr_send = send_plain, .wr_send_imm = send_imm, .wr_send_inv = send_inv, .wr_local_inv = local_inv,
		.wr_atomic_cmp_swp = compare_swap, .wr_atomic_fetch_add = fetch_add, .wr_bind_mw = bind_window,
		.wr_atomic_write = atomic_write, .wr_flush = flush, .wr_send_tso = unsupported, .wr_set_xrc_srqn = set_xrc_srqn,
		.wr_set_ud_addr = set_ud_addr, .wr_set_sge = set_sge, .wr_set_sge_list = set_sge_list,
		.wr_set_inline_data = set_inline_data, .wr_set_inline_data_list = set_inline_data_list,
	};
	return true;
}
