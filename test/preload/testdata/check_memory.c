/* Mistakes with buffers and registrations. */
#include "rig.h"

#include <sys/resource.h>

CASE(send_buffer_changed)
{
	struct rig r = RIG();

	post(&r, IBV_WR_RDMA_WRITE, 0);
	if (is_fixed())
		succeeds(r.sender_cq);
	((char *)r.near->addr)[100] = 1;
	if (!is_fixed())
		succeeds(r.sender_cq);
	close_rig(&r);
}

/* An unsignalled request owns its buffer until a later one has been polled. */
CASE(unsignalled_buffer_changed)
{
	struct rig r = RIG();

	CHECK(!try_post(&r, IBV_WR_RDMA_WRITE, part_of(r.near, 1024, 8), r.far, is_fixed() ? IBV_SEND_INLINE : 0));
	linger();
	((char *)r.near->addr)[1024] = 1;
	post(&r, IBV_WR_RDMA_WRITE, 0);
	succeeds(r.sender_cq);
	close_rig(&r);
}

CASE(freed_in_flight)
{
	struct rig r = RIG();
	struct ibv_mr *mr = register_memory(r.pd, calloc(1, MESSAGE), MESSAGE);

	CHECK(!try_post(&r, IBV_WR_RDMA_WRITE, part_of(mr, 0, MESSAGE), r.far, IBV_SEND_SIGNALED));
	if (is_fixed())
		succeeds(r.sender_cq);
	free(mr->addr);
	if (!is_fixed())
		succeeds(r.sender_cq);
	CHECK(!ibv_dereg_mr(mr));
	close_rig(&r);
}

CASE(deregistered_in_flight)
{
	struct rig r = RIG();

	post(&r, IBV_WR_RDMA_READ, 0);
	if (is_fixed())
		succeeds(r.sender_cq);
	CHECK(!ibv_dereg_mr(r.near));
	r.near = NULL;
	close_rig(&r);
}

/* The data of a receive, a READ or an atomic must not be there before the poll. */
static void read_early(enum ibv_wr_opcode opcode)
{
	struct rig r = RIG();
	bool is_send = opcode == IBV_WR_SEND;
	struct ibv_mr *from = is_send ? r.near : r.far, *to = is_send ? r.far : r.near;
	struct ibv_cq *cq = is_send ? r.receiver_cq : r.sender_cq;

	*(uint64_t *)from->addr = 42;
	if (is_send)
		post_receive(r.receiver, part_of(r.far, 0, MESSAGE));
	post(&r, opcode, 0);
	linger();
	if (is_fixed())
		succeeds(cq);
	CHECK(*(volatile uint64_t *)to->addr == 42);
	close_rig(&r);
}

CASE(receive_read_early) { read_early(IBV_WR_SEND); }
CASE(read_result_read_early) { read_early(IBV_WR_RDMA_READ); }
CASE(atomic_result_read_early) { read_early(IBV_WR_ATOMIC_FETCH_AND_ADD); }

/* A program that spins on its memory must not hang. */
CASE(never_polls)
{
	struct rig r = RIG();

	for (uint64_t round = 1; round <= 4; round++) {
		*(uint64_t *)r.far->addr = round;
		CHECK(!try_post(&r, IBV_WR_RDMA_READ, part_of(r.near, 0, 8), r.far, is_fixed() ? IBV_SEND_SIGNALED : 0));
		if (is_fixed())
			succeeds(r.sender_cq);
		while (*(volatile uint64_t *)r.near->addr != round)
			usleep(1000);
	}
	close_rig(&r);
}

/* Losing registered memory is no mistake, as registration caches do it. Using the key afterwards is. */
static void use_after(struct rig *r, struct ibv_mr *mr)
{
	if (!is_fixed()) {
		CHECK(!try_post(r, IBV_WR_RDMA_WRITE, part_of(mr, 0, 8), r->far, IBV_SEND_SIGNALED));
		next_completion(r->sender_cq);
	}
	CHECK(!ibv_dereg_mr(mr));
	close_rig(r);
}

CASE(used_after_free)
{
	struct rig r = RIG();
	struct ibv_mr *mr = register_memory(r.pd, calloc(1, 3000), 3000);

	free(mr->addr);
	use_after(&r, mr);
}

CASE(used_after_large_free)
{
	enum { MAPPED_BY_MALLOC = 1 << 20 };
	struct rig r = RIG();
	struct ibv_mr *mr = register_memory(r.pd, calloc(1, MAPPED_BY_MALLOC), MAPPED_BY_MALLOC);

	free(mr->addr);
	/* This is likely to get the same address, with other pages. */
	void *volatile other = malloc(MAPPED_BY_MALLOC);
	use_after(&r, mr);
	free(other);
}

CASE(used_after_realloc)
{
	struct rig r = RIG();
	struct ibv_mr *mr = register_memory(r.pd, calloc(1, 3000), 3000);
	void *volatile grown = realloc(mr->addr, 9000);

	use_after(&r, mr);
	free(grown);
}

CASE(used_after_munmap)
{
	struct rig r = RIG();
	struct ibv_mr *mr = register_memory(r.pd, map_pages(1), getpagesize());

	CHECK(!munmap(mr->addr, mr->length));
	use_after(&r, mr);
}

CASE(used_after_mremap)
{
	struct rig r = RIG();
	struct ibv_mr *mr = register_memory(r.pd, map_pages(1), getpagesize());

	CHECK(mremap(mr->addr, mr->length, mr->length, MREMAP_MAYMOVE | MREMAP_FIXED, map_pages(1)) != MAP_FAILED);
	use_after(&r, mr);
}

CASE(used_after_madvise)
{
	struct rig r = RIG();
	struct ibv_mr *mr = register_memory(r.pd, map_pages(1), getpagesize());

	CHECK(!madvise(mr->addr, mr->length, MADV_DONTNEED));
	use_after(&r, mr);
}

/* A cache may keep a key over a block that is freed and allocated again, or over shared pages that are dropped. */
CASE(cached_key)
{
	struct rig r = RIG();
	struct ibv_mr *heap = register_memory(r.pd, calloc(1, MESSAGE), MESSAGE);
	void *shared_page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *shared = register_memory(r.pd, shared_page, getpagesize());
	uintptr_t address = (uintptr_t)heap->addr;

	free(heap->addr);
	void *again = malloc(MESSAGE);
	if ((uintptr_t)again != address)
		skip("the allocator gave another block");
	CHECK(!madvise(shared_page, getpagesize(), MADV_DONTNEED));
	CHECK(!try_post(&r, IBV_WR_RDMA_WRITE, part_of(heap, 0, 8), shared, IBV_SEND_SIGNALED));
	succeeds(r.sender_cq);
	CHECK(!ibv_dereg_mr(heap));
	CHECK(!ibv_dereg_mr(shared));
	free(again);
	close_rig(&r);
}

/* Benchmarks post one buffer many times, and in both directions. */
CASE(shared_buffer)
{
	struct rig r = RIG();

	memset(r.far->addr, 7, MESSAGE);
	for (int i = 0; i < 4; i++) {
		post_receive(r.sender, part_of(r.near, 0, MESSAGE));
		CHECK(!try_post(&r, IBV_WR_RDMA_WRITE, part_of(r.near, 0, MESSAGE), r.near, IBV_SEND_SIGNALED));
		post_request(r.receiver, IBV_WR_SEND, part_of(r.far, 0, MESSAGE), NULL, 0);
	}
	for (int i = 0; i < 8; i++)
		succeeds(r.sender_cq);
	close_rig(&r);
}

CASE(locked_memory)
{
	CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RIG_MEMORY * (is_fixed() ? 2 : 1), RIG_MEMORY * 2}));
	struct rig r = RIG();

	close_rig(&r);
}
