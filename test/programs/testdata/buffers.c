/* rdma-core 65's buffers, which belong to the domain that allocated them. */
#include <assert.h>
#include <errno.h>
#include <infiniband/verbs.h>

int main(void)
{
	enum { SIZE = 8192 };
	struct ibv_context *context = ibv_open_device(*ibv_get_device_list(NULL));
	struct ibv_pd *other = ibv_alloc_pd(context);
	struct ibv_parent_domain_init_attr parent = {.pd = other, .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC};
	struct ibv_pd *pd = ibv_alloc_parent_domain(context, &parent);
	struct ibv_buf *buffer;

	assert(pd);
	char *memory = ibv_alloc_buf(pd, SIZE, &buffer);
	const struct {
		struct ibv_pd *pd;
		long offset;
		size_t length;
		int taken;
	} cases[] = {{pd, 0, SIZE, 1}, {pd, SIZE - 1, 1, 1}, {other, 0, SIZE}, {pd, 0, SIZE + 1}, {pd, SIZE, 1}, {pd, -1, 2}, {pd, 1, SIZE_MAX}};
	for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
		struct ibv_mr_init_attr attr = {
			.comp_mask = IBV_REG_MR_MASK_BUF | IBV_REG_MR_MASK_ADDR, .buf = buffer, .addr = memory + cases[i].offset, .length = cases[i].length,
		};
		for (int extended = 0; extended <= 1; extended++) {
			errno = 0;
			struct ibv_mr *mr = extended ? ibv_reg_mr_ex(cases[i].pd, &attr) : ibv_reg_buf_mr(cases[i].pd, buffer, attr.addr, attr.length, 0);
			assert(cases[i].taken ? mr && !ibv_dereg_mr(mr) : !mr && errno == EINVAL);
		}
	}
	ibv_free_buf(buffer);
	return 0;
}
