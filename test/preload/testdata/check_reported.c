/* Mistakes that real projects have made. Each is written afresh from the description at its address on github.com. */
#include "rig.h"

static pthread_mutex_t notifier = PTHREAD_MUTEX_INITIALIZER;

static void *notify(void *rig)
{
	static int sent;
	struct rig *r = rig;

	pthread_mutex_lock(&notifier);
	struct ibv_sge slot = part_of(r->near, is_fixed() ? sent * MESSAGE : 0, MESSAGE);
	sent++;
	snprintf((char *)slot.addr, MESSAGE, "notice %d", sent);
	CHECK(!try_post(r, IBV_WR_SEND, slot, r->far, IBV_SEND_SIGNALED));
	pthread_mutex_unlock(&notifier);
	return NULL;
}

/* kvcache-ai/Mooncake/pull/1567: threads share a send buffer, under a lock that covers only the post. */
CASE(lock_covers_only_the_post)
{
	struct rig r = RIG();
	pthread_t threads[2];

	for (int i = 0; i < 2; i++) {
		post_receive(r.receiver, part_of(r.far, i * MESSAGE, MESSAGE));
		CHECK(!pthread_create(&threads[i], NULL, notify, &r));
	}
	for (int i = 0; i < 2; i++)
		CHECK(!pthread_join(threads[i], NULL));
	for (int i = 0; i < 2; i++)
		succeeds(r.sender_cq);
	close_rig(&r);
}

/* kvcache-ai/Mooncake/pull/1567: a reconnect resets the QP, and nothing posts its receives again. */
CASE(reconnect_loses_receives)
{
	struct rig r = RIG();

	expect_hang();
	post_receive(r.receiver, part_of(r.far, 0, MESSAGE));
	set_state(r.sender, IBV_QPS_RESET);
	set_state(r.receiver, IBV_QPS_RESET);
	connect_rig(&r);
	if (is_fixed())
		post_receive(r.receiver, part_of(r.far, 0, MESSAGE));
	post(&r, IBV_WR_SEND, 0);
	succeeds(r.sender_cq);
	close_rig(&r);
}

static void *submit(void *rig)
{
	try_post(rig, IBV_WR_RDMA_WRITE, part_of(((struct rig *)rig)->near, 0, 8), ((struct rig *)rig)->far, 0);
	return NULL;
}

/* kvcache-ai/Mooncake/pull/1903: an endpoint is evicted while a worker still holds its QP. */
CASE(worker_outlives_qp)
{
	struct rig r = RIG();
	struct rig workers_copy = r;
	pthread_t worker;

	if (is_fixed()) {
		set_state(r.sender, IBV_QPS_ERR);
	} else {
		CHECK(!ibv_destroy_qp(r.sender));
		r.sender = NULL;
	}
	CHECK(!pthread_create(&worker, NULL, submit, &workers_copy));
	CHECK(!pthread_join(worker, NULL));
	close_rig(&r);
}

/* meta-pytorch/monarch/pull/2219: a wrapper destroys the CQ with the QP, and its caller destroys it again. */
CASE(cq_destroyed_twice)
{
	struct rig r = RIG();

	CHECK(!ibv_destroy_qp(r.sender));
	CHECK(!ibv_destroy_cq(r.sender_cq));
	if (!is_fixed())
		ibv_destroy_cq(r.sender_cq);
	r.sender = NULL;
	r.sender_cq = NULL;
	close_rig(&r);
}

/* pytorch/tensorpipe/pull/414: the send queue's depth counts the WRITEs, and not the SENDs that acknowledge. */
CASE(depth_forgets_acknowledgements)
{
	struct rig r = RIG();
	int writes = QUEUE_DEPTH - is_fixed();

	post_receive(r.receiver, part_of(r.far, 4096, MESSAGE));
	for (int i = 0; i < writes; i++)
		post(&r, IBV_WR_RDMA_WRITE, 0);
	linger();
	post(&r, IBV_WR_SEND, 0);
	for (int i = 0; i <= writes; i++)
		succeeds(r.sender_cq);
	close_rig(&r);
}

/* spdk/spdk/issues/2261: a responder announces 16 READs and takes 8. */
CASE(responder_takes_fewer_reads)
{
	struct rig r = RIG(.sender_reads = 16, .receiver_reads = is_fixed() ? 16 : 8);

	for (int i = 0; i < 16; i++)
		CHECK(!try_post(&r, IBV_WR_RDMA_READ, part_of(r.near, i * 4096, 4096), r.far, IBV_SEND_SIGNALED));
	for (int i = 0; i < 16; i++)
		next_completion(r.sender_cq);
	close_rig(&r);
}

/* spdk/spdk/issues/2429: the first message races the peer's first receive, with an RNR retry count of 0. */
CASE(no_rnr_retries)
{
	struct rig r = RIG(.without_rnr_retry = !is_fixed());

	post(&r, IBV_WR_SEND, 0);
	linger();
	post_receive(r.receiver, part_of(r.far, 0, MESSAGE));
	next_completion(r.sender_cq);
	close_rig(&r);
}

/* openucx/ucx/issues/7215: the fence is put on the READ, and not on the WRITE that must follow it. */
CASE(fence_on_the_wrong_request)
{
	struct rig r = RIG();

	post(&r, IBV_WR_RDMA_READ, IBV_SEND_FENCE);
	CHECK(!try_post(&r, IBV_WR_RDMA_WRITE, part_of(r.near, 4096, 8), r.far, IBV_SEND_SIGNALED | (is_fixed() ? IBV_SEND_FENCE : 0)));
	succeeds(r.sender_cq);
	succeeds(r.sender_cq);
	close_rig(&r);
}

/* open-mpi/ompi/issues/3685: a registration cache hears of munmap, but not of madvise. */
CASE(cache_misses_madvise)
{
	struct rig r = RIG();

	CHECK(!madvise(r.near->addr, RIG_MEMORY, MADV_DONTNEED));
	if (is_fixed()) {
		void *memory = r.near->addr;
		CHECK(!ibv_dereg_mr(r.near));
		r.near = register_memory(r.pd, memory, RIG_MEMORY);
	}
	post(&r, IBV_WR_RDMA_READ, 0);
	next_completion(r.sender_cq);
	close_rig(&r);
}

/* ofi-cray/libfabric-cray/issues/1000: a target frees memory whose key its peer still has. */
CASE(peer_writes_freed_memory)
{
	struct rig r = RIG();
	struct ibv_mr *target = register_memory(r.pd, calloc(1, 3000), 3000);

	if (!is_fixed())
		free(target->addr);
	/* The allocator's own words at the start of the block must survive. */
	struct ibv_mr middle = {.addr = (char *)target->addr + 1024, .rkey = target->rkey};
	CHECK(!try_post(&r, IBV_WR_RDMA_WRITE, part_of(r.near, 0, 8), &middle, IBV_SEND_SIGNALED));
	succeeds(r.sender_cq);
	CHECK(!ibv_dereg_mr(target));
	close_rig(&r);
}

/* aws/aws-ofi-nccl/pull/921: an abort deregisters the buffers first, and closes the connection afterwards. */
CASE(abort_deregisters_first)
{
	struct rig r = RIG();

	post(&r, IBV_WR_SEND, 0);
	if (is_fixed())
		set_state(r.sender, IBV_QPS_ERR);
	CHECK(!ibv_dereg_mr(r.near));
	r.near = NULL;
	close_rig(&r);
}
