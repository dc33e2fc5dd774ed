/* The many spellings of registration, and the memory of the library's own queues. */
#include "library.h"

PUBLIC struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

PUBLIC struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

PUBLIC struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *attr)
{
	if (attr->comp_mask & ~(IBV_REG_MR_MASK_IOVA | IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_BUF))
		return sv_pointer(SV_REFUSE(EOPNOTSUPP, "softverbs has no dma-buf or DMA handles"), NULL);
	if (!(attr->comp_mask & IBV_REG_MR_MASK_ADDR))
		return sv_pointer(SV_REFUSE(EINVAL, "comp_mask must name the address"), NULL);
	uint64_t iova = attr->comp_mask & IBV_REG_MR_MASK_IOVA ? attr->iova : (uintptr_t)attr->addr;
	return ibv_reg_mr_iova2(pd, attr->addr, attr->length, iova, attr->access);
}

/* Any memory suits the device, so a buffer is its own handle. */
PUBLIC void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, void **buffer)
{
	return sv_errno(size ? posix_memalign(buffer, getpagesize(), size) : SV_REFUSE(EINVAL, "a buffer can't be empty")) ? NULL : memset(*buffer, 0, size);
}

PUBLIC void ibv_free_buf(void *buffer) { free(buffer); }
PUBLIC struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, void *buffer, void *addr, size_t length, int access) { return ibv_reg_mr(pd, addr, length, access); }

PUBLIC int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access)
{
	if (flags & ~(IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS) ||
	    (flags & IBV_REREG_MR_CHANGE_TRANSLATION && (!addr || !length)) || (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))) {
		sv_errno(SV_REFUSE(EINVAL, "the flags are unknown, or don't match the range and the access"));
		return IBV_REREG_MR_ERR_INPUT;
	}
	return sv_errno(SV_CALL(rereg_mr, mr, flags, pd, addr, length, access)) ? IBV_REREG_MR_ERR_CMD : 0;
}

struct ibv_dm *sv_new_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct ibv_dm *dm = alloc_dm(context, attr);

	if (dm) {
		dm->memcpy_to_dm = copy_to_dm;
		dm->memcpy_from_dm = copy_from_dm;
	}
	return dm;
}

/* The engine uses virtual addresses, so a fork does registered memory no harm. */
PUBLIC int ibv_fork_init(void) { return 0; }
PUBLIC int ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }
PUBLIC int ibv_dontfork_range(void *base, size_t size) { return 0; }
PUBLIC int ibv_dofork_range(void *base, size_t size) { return 0; }

void *sv_buffer_get(struct sv_buffer *buffer, struct ibv_pd *pd, size_t size, enum sv_buffer_type type)
{
	void *const use_default = (void *)-1;
	struct sv_pd *domain = (struct sv_pd *)pd;

	*buffer = (struct sv_buffer){.memory = use_default, .pd = domain, .type = type};
	if (domain && domain->parent.alloc)
		buffer->memory = domain->parent.alloc(pd, domain->parent.pd_context, size, 64, type);
	if (buffer->memory == use_default)
		*buffer = (struct sv_buffer){.memory = malloc(size)};
	return buffer->memory;
}

void sv_buffer_put(struct sv_buffer buffer)
{
	if (!buffer.pd)
		free(buffer.memory);
	else if (buffer.memory)
		buffer.pd->parent.free(&buffer.pd->pd, buffer.pd->parent.pd_context, buffer.memory, buffer.type);
}
