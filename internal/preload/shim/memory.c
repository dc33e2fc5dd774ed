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

/* What ibv_alloc_buf gives. Any memory suits the device. */
struct ibv_buf {
	struct ibv_pd *pd;
	void *memory;
	size_t size;
};

static int check_buffer(const struct ibv_buf *buffer, const struct ibv_pd *pd, const void *addr, size_t length)
{
	if (!buffer || buffer->pd != pd)
		return SV_REFUSE(EINVAL, "a buffer can be registered only in the protection domain that allocated it");
	uintptr_t offset = (uintptr_t)addr - (uintptr_t)buffer->memory;
	if (offset > buffer->size || length > buffer->size - offset)
		return SV_REFUSE(EINVAL, "the range lies outside the buffer");
	return 0;
}

PUBLIC struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *attr)
{
	if (attr->comp_mask & ~(IBV_REG_MR_MASK_IOVA | IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_BUF))
		return sv_pointer(SV_REFUSE(EOPNOTSUPP, "softverbs has no dma-buf or DMA handles"), NULL);
	if (!(attr->comp_mask & IBV_REG_MR_MASK_ADDR))
		return sv_pointer(SV_REFUSE(EINVAL, "comp_mask must name the address"), NULL);
	int error = attr->comp_mask & IBV_REG_MR_MASK_BUF ? check_buffer(attr->buf, pd, attr->addr, attr->length) : 0;
	if (error)
		return sv_pointer(error, NULL);
	uint64_t iova = attr->comp_mask & IBV_REG_MR_MASK_IOVA ? attr->iova : (uintptr_t)attr->addr;
	return ibv_reg_mr_iova2(pd, attr->addr, attr->length, iova, attr->access);
}

PUBLIC void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **result)
{
	if (!size)
		return sv_pointer(SV_REFUSE(EINVAL, "a buffer can't be empty"), NULL);
	struct ibv_buf *buffer = malloc(sizeof *buffer);
	if (!buffer || posix_memalign(&buffer->memory, getpagesize(), size)) {
		free(buffer);
		return sv_pointer(SV_REFUSE(ENOMEM, "there is no memory for the buffer"), NULL);
	}
	buffer->pd = pd;
	buffer->size = size;
	*result = buffer;
	return memset(buffer->memory, 0, size);
}

PUBLIC void ibv_free_buf(struct ibv_buf *buffer)
{
	free(buffer->memory);
	free(buffer);
}

PUBLIC int ibv_export_buf_dmabuf_fd(struct ibv_buf *buffer)
{
	sv_errno(SV_REFUSE(ENODATA, "the buffer is ordinary memory, and no dma-buf"));
	return -1;
}

PUBLIC struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buffer, void *addr, size_t length, int access)
{
	int error = check_buffer(buffer, pd, addr, length);

	return error ? sv_pointer(error, NULL) : ibv_reg_mr(pd, addr, length, access);
}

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
