/* A key never reaches memory that was mapped after its own went away. */
#include "qp.h"

#include <dlfcn.h>
#include <sys/shm.h>
#include <sys/syscall.h>

enum { PAGES = 64, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS, BOTH = PROT_READ | PROT_WRITE };

static struct ibv_pd *pd;
static struct ibv_mr *source;
static size_t page, size;

static void set_up(void)
{
	static char text[8] = "written";

	pd = new_pd();
	source = register_memory(pd, text, sizeof text);
	page = getpagesize();
	size = PAGES * page;
}

/* A failure ends a QP, so each WRITE has its own. */
static bool lands(char *address, uint32_t rkey)
{
	enum ibv_wc_status status = write_status(loopback_qp(pd), part_of(source, 0, 8), address, rkey);

	CHECK((status == IBV_WC_SUCCESS) == !strcmp(address, "written"));
	return status == IBV_WC_SUCCESS;
}

/* The library doesn't see this mapping being made. */
static void map_unseen(char *address, size_t length)
{
	void *(*c_library_mmap)(void *, size_t, int, int, int, off_t) = dlsym(dlopen("libc.so.6", RTLD_NOW), "mmap");

	CHECK(c_library_mmap(address, length, BOTH, PRIVATE | MAP_FIXED, -1, 0) == address);
}

CASE(replaced)
{
	set_up();
	char *memory = map_pages(PAGES), *elsewhere = map_pages(PAGES);
	struct ibv_mr *mr = register_memory(pd, memory, size);
	struct ibv_qp *qp = loopback_qp(pd);

	if (!strcmp(argument, "munmap"))
		CHECK(!munmap(memory, size));
	if (!strcmp(argument, "syscall"))
		CHECK(!syscall(SYS_munmap, memory, size));
	if (!strcmp(argument, "mmap"))
		CHECK(mmap(memory, size, BOTH, PRIVATE | MAP_FIXED, -1, 0) == memory);
	if (!strcmp(argument, "mremap_from"))
		CHECK(mremap(memory, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) == elsewhere);
	if (!strcmp(argument, "mremap_onto"))
		CHECK(mremap(elsewhere, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, memory) == memory);
	map_unseen(memory, size);
	CHECK(!lands(memory, mr->rkey));
	CHECK(write_status(qp, part_of(mr, 0, 8), source->addr, source->rkey) == IBV_WC_LOC_PROT_ERR);
	CHECK(lands(memory, register_memory(pd, memory, size)->rkey));
	CHECK(!ibv_dereg_mr(mr));
}

CASE(the_rest_still_works)
{
	set_up();
	char *memory = map_pages(PAGES);
	struct ibv_mr *mr = register_memory(pd, memory, size);

	CHECK(mmap(memory + page, page, BOTH, PRIVATE | MAP_FIXED, -1, 0) == memory + page);
	CHECK(mremap(memory, page, page, MREMAP_MAYMOVE) == memory);
	CHECK(mremap(memory + 2 * page, size - 2 * page, page, MREMAP_MAYMOVE) == memory + 2 * page);
	map_unseen(memory + 3 * page, page);
	CHECK(lands(memory, mr->rkey));
	CHECK(!lands(memory + page, mr->rkey));
	CHECK(lands(memory + 2 * page, mr->rkey));
	CHECK(!lands(memory + 3 * page, mr->rkey));
}

CASE(a_failed_call_takes_nothing)
{
	set_up();
	char *memory = map_pages(PAGES);
	struct ibv_mr *mr = register_memory(pd, memory, size);

	CHECK(munmap(memory + 1, page) && errno == EINVAL);
	CHECK(mmap(memory, size, BOTH, MAP_SHARED | MAP_FIXED, -1, 0) == MAP_FAILED && errno == EBADF);
	CHECK(lands(memory + 8, mr->rkey));
}

CASE(through_a_window)
{
	set_up();
	char *memory = map_pages(PAGES);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, size, ALL_ACCESS | IBV_ACCESS_MW_BIND);
	struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	struct ibv_qp *qp = loopback_qp(pd);

	CHECK(mr && window);
	CHECK(!ibv_bind_mw(qp, window, &(struct ibv_mw_bind){.bind_info = {mr, (uintptr_t)memory + page, 2 * page, IBV_ACCESS_REMOTE_WRITE}}));
	CHECK(next_completion(qp->send_cq).status == IBV_WC_SUCCESS);
	CHECK(mmap(memory + page, page, BOTH, PRIVATE | MAP_FIXED, -1, 0) == memory + page);
	CHECK(!lands(memory + page, window->rkey));
	CHECK(lands(memory + 2 * page, window->rkey));
}

CASE(detached_segment)
{
	set_up();
	int id = shmget(IPC_PRIVATE, size, 0600);
	if (id < 0)
		skip("there is no System V shared memory");
	char *memory = shmat(id, NULL, 0);
	shmctl(id, IPC_RMID, NULL);
	struct ibv_mr *mr = register_memory(pd, memory + page, size - page);

	CHECK(!shmdt(memory));
	map_unseen(memory, size);
	CHECK(!lands(memory + size - 8, mr->rkey));
}

CASE(on_demand_follows_the_mapping)
{
	set_up();
	char *memory = map_pages(PAGES);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, size, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);

	CHECK(mr && mmap(memory, size, BOTH, PRIVATE | MAP_FIXED, -1, 0) == memory);
	CHECK(lands(memory, mr->rkey));
}

static void check_refused(char *memory, size_t length, int access) { CHECK(!ibv_reg_mr(pd, memory, length, access) && errno == EFAULT); }

CASE(any_inaccessible_page_is_refused)
{
	set_up();
	for (size_t pages = 3; pages < 100000; pages *= 30) {
		char *memory = map_pages(pages), *middle = memory + pages / 2 * page;
		CHECK(!mprotect(middle, page, PROT_READ));
		check_refused(memory, pages * page, IBV_ACCESS_LOCAL_WRITE);
		CHECK(!ibv_dereg_mr(ibv_reg_mr(pd, memory, pages * page, IBV_ACCESS_REMOTE_READ)));
		CHECK(!mprotect(middle, page, PROT_NONE));
		check_refused(memory, pages * page, IBV_ACCESS_REMOTE_READ);
		CHECK(!munmap(middle, page));
		check_refused(memory, pages * page, IBV_ACCESS_REMOTE_READ);
	}
	int file = memfd_create("short", 0);
	CHECK(!ftruncate(file, size - page));
	check_refused(mmap(NULL, size, BOTH, MAP_SHARED, file, 0), size, IBV_ACCESS_LOCAL_WRITE);
}

CASE(registration_touches_few_pages)
{
	enum { MANY = 1 << 18 };
	static unsigned char present[MANY];
	size_t touched = 0;

	set_up();
	char *memory = map_pages(MANY);
	register_memory(pd, memory, MANY * page);
	CHECK(!mincore(memory, MANY * page, present));
	for (size_t i = 0; i < MANY; i++)
		touched += present[i] & 1;
	CHECK(touched < MANY / 100);
}
