/* Completion queues. An extended one takes a completion at a time, so that the engine knows which have been polled. */
#include "library.h"

/* A failed completion does not say what it was. */
static void order_after(struct sv_cq *cq, const struct ibv_wc *completions, int count)
{
	sv_happens_after(cq);
	for (int i = 0; i < count; i++)
		if (completions[i].status || completions[i].opcode & IBV_WC_RECV)
			sv_happens_after(&sv_order_of_receives);
}

static int take(struct sv_cq *cq, int most, struct ibv_wc *completions, uint64_t *times)
{
	if (most < 0)
		return -sv_errno(SV_REFUSE(EINVAL, "a poll can't take a negative number of completions"));
	if (!sv_is_live(&cq->handle))
		return -sv_errno(SV_REFUSE_STALE);
	int taken = sv_fast_poll(cq, most, completions);
	if (taken != SV_ASK_ENGINE)
		return taken;
	int error = SV_CALL(poll_cq, cq, &most, completions, times);
	if (error)
		return -sv_errno(error);
	if (__builtin_expect(sv_tools & SV_THREAD_SANITIZER, 0) && most > 0)
		order_after(cq, completions, most);
	return most;
}

static void lock(struct sv_cq *cq)
{
	if (!cq->single_threaded)
		pthread_mutex_lock(&cq->ex.sv_base.mutex);
}

static void unlock(struct sv_cq *cq)
{
	if (!cq->single_threaded)
		pthread_mutex_unlock(&cq->ex.sv_base.mutex);
}

int poll_cq(struct sv_cq *cq, int most, struct ibv_wc *completions) { return take(cq, most, completions, NULL); }

int req_notify_cq(struct sv_cq *cq, int solicited_only)
{
	if (!sv_is_live(&cq->handle))
		return sv_errno(SV_REFUSE_STALE);
	if (cq->ex.sv_base.channel)
		sv_thread.armed_in = sv_process.generation;
	return sv_errno(SV_CALL(arm_cq, cq, solicited_only));
}

static struct ibv_wc *current(struct sv_cq *cq) { return &cq->current->completion; }

static int next_poll(struct sv_cq *cq)
{
	int count = take(cq, 1, current(cq), &cq->current->time);

	if (count <= 0)
		return count ? -count : ENOENT;
	cq->ex.wr_id = current(cq)->wr_id;
	cq->ex.status = current(cq)->status;
	return 0;
}

static int start_poll(struct sv_cq *cq, struct ibv_poll_cq_attr *attr)
{
	if (attr && attr->comp_mask)
		return SV_REFUSE(EINVAL, "comp_mask must be 0");
	lock(cq);
	int error = next_poll(cq);
	if (error)
		unlock(cq);
	return error;
}

#define FIELDS(X) X(opcode) X(vendor_err) X(byte_len) X(imm_data) X(qp_num) X(src_qp) X(wc_flags) X(slid) X(sl) X(dlid_path_bits)
#define DEFINE_READER(field) static uint32_t read_##field(struct sv_cq *cq) { return current(cq)->field; }
FIELDS(DEFINE_READER)
static uint64_t read_timestamp(struct sv_cq *cq) { return cq->current->time; }
static uint64_t read_wall_clock(struct sv_cq *cq) { return cq->epoch + read_timestamp(cq); }

static struct ibv_cq_ex *new_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr, bool extended)
{
	struct sv_cq *cq;

	if (sv_errno(SV_CREATE(create_cq, &cq, context, attr, extended)))
		return NULL;
	struct ibv_pd *pd = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD ? attr->parent_domain : NULL;
	if (!(cq->current = sv_buffer_get(&cq->buffer, pd, sizeof *cq->current, SV_BUFFER_COMPLETIONS))) {
		destroy_cq(&cq->ex.sv_base);
		return sv_pointer(SV_REFUSE(ENOMEM, "there is no memory for the CQ's buffer"), NULL);
	}
	cq->single_threaded = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS && attr->flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	cq->ex.start_poll = start_poll;
	cq->ex.next_poll = next_poll;
	cq->ex.end_poll = unlock;
#define SET_READER(field) cq->ex.read_##field = read_##field;
	FIELDS(SET_READER)
	cq->ex.read_completion_ts = read_timestamp;
	cq->ex.read_completion_wallclock_ns = read_wall_clock;
	return &cq->ex;
}

struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr) { return new_cq(context, attr, true); }

PUBLIC struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *cq_context, struct ibv_comp_channel *channel, int vector)
{
	struct ibv_cq_init_attr_ex attr = {.cqe = depth, .cq_context = cq_context, .channel = channel, .comp_vector = vector};

	return (struct ibv_cq *)new_cq(context, &attr, false);
}

PUBLIC int ibv_destroy_cq(struct ibv_cq *cq)
{
	struct sv_buffer buffer = cq ? ((struct sv_cq *)cq)->buffer : (struct sv_buffer){0};
	int error = destroy_cq(cq);

	if (!error)
		sv_buffer_put(buffer);
	return error;
}

PUBLIC int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	if (sv_status(SV_TAKE(channel->fd, take_cq_event, channel, cq)))
		return -1;
	*cq_context = (*cq)->cq_context;
	return 0;
}

PUBLIC void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) { __atomic_fetch_add(&cq->comp_events_completed, count, __ATOMIC_RELEASE); }
