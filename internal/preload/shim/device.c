/* The devices' contexts, and the questions that programs ask of them. */
#include "library.h"

#include <fcntl.h>

/* As in librdmacm, a device that can't be opened is left out, unless none can. */
PUBLIC struct ibv_context **rdma_get_devices(int *count)
{
	sv_list_devices();
	struct ibv_context **list = calloc(sv_process.device_count + 1, sizeof *list);
	int listed = 0, error = ENOMEM;

	for (int i = 0; list && i < sv_process.device_count; i++) {
		struct ibv_context *context = sv_process.devices[i].cm_context;
		error = sv_device_exists(&sv_process.devices[i]) ? SV_CALL(open_context, context) : SV_REFUSE(ENODEV, "a device's network interface is gone");
		if (!error)
			list[listed++] = context;
	}
	if (count)
		*count = listed;
	if (listed)
		return list;
	free(list);
	return sv_pointer(error, NULL);
}

PUBLIC void rdma_free_devices(struct ibv_context **list) { free(list); }

/* Gives a program as much of a structure as its headers know. */
static int deliver(int error, void *to, size_t wanted, const void *from, size_t size)
{
	if (error || !to)
		return sv_errno(error ?: SV_REFUSE(EINVAL, "a required argument is null"));
	memset(to, 0, wanted);
	memcpy(to, from, wanted < size ? wanted : size);
	return 0;
}

static int query_device_ex(struct ibv_context *context, const uint32_t *input, void *attr, size_t size)
{
	struct ibv_device_attr_ex whole;

	if (input && *input)
		return sv_errno(SV_REFUSE(EINVAL, "comp_mask must be 0"));
	return deliver(SV_CALL(query_device, context, &whole), attr, size, &whole, sizeof whole);
}

PUBLIC int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) { return query_device_ex(context, NULL, attr, sizeof *attr); }

static int query_port(struct ibv_context *context, uint8_t port, void *attr, size_t size)
{
	struct ibv_port_attr whole;

	return deliver(SV_CALL(query_port, context, port, &whole), attr, size, &whole, sizeof whole);
}

PUBLIC int ibv_query_port(struct ibv_context *context, uint8_t port, void *attr)
{
	return query_port(context, port, attr, offsetof(struct ibv_port_attr, port_cap_flags2));
}

PUBLIC int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	*speed = 1000; /* in units of 100 Mb/s */
	return sv_errno(port == 1 ? 0 : SV_REFUSE(EINVAL, "the device has port 1 only"));
}

static int check_gid_query(uint32_t flags, size_t size)
{
	return flags || size < sizeof(struct ibv_gid_entry) ? SV_REFUSE(EINVAL, "flags must be 0, and an entry must fit") : 0;
}

PUBLIC int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, void *entry, uint32_t flags, size_t size)
{
	struct ibv_gid_entry whole;

	return deliver(check_gid_query(flags, size) ?: SV_CALL(query_gid, context, port, index, &whole), entry, size, &whole, sizeof whole);
}

PUBLIC ssize_t _ibv_query_gid_table(struct ibv_context *context, char *entries, size_t most, uint32_t flags, size_t size)
{
	struct ibv_gid_entry table[SV_GID_TABLE_SIZE];
	size_t count = 0;
	int error = check_gid_query(flags, size) ?: SV_CALL(query_gid_table, context, table, &count);

	if (!error && count > most)
		error = SV_REFUSE(EINVAL, "the GID table has more entries than max_entries");
	for (size_t i = 0; i < count && !error; i++)
		error = deliver(0, entries + i * size, size, &table[i], sizeof *table);
	return error ? -sv_errno(error) : (ssize_t)count;
}

PUBLIC int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	struct ibv_gid_entry entry = {0};
	int error = SV_CALL(query_gid, context, port, index, &entry);

	*gid = entry.gid;
	return sv_status(error == ENODATA ? 0 : error);
}

/* This is private to rdma-core, but ibv_devinfo and pyverbs call it. Type 1 is RoCEv2. */
PUBLIC int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type)
{
	struct ibv_gid_entry entry;
	int error = SV_CALL(query_gid, context, port, index, &entry);

	*type = !error && entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return sv_status(error == ENODATA ? 0 : error);
}

PUBLIC int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, uint16_t *pkey)
{
	*pkey = 0xffff;
	return sv_status(port == 1 && index == 0 ? 0 : SV_REFUSE(EINVAL, "the device has one P_Key, at index 0 of port 1"));
}

PUBLIC int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, uint16_t pkey)
{
	return sv_status(port == 1 && pkey == 0xffff ? 0 : SV_REFUSE(ENOENT, "the device has one P_Key, 0xffff, on port 1"));
}

/* Vendors' libraries may read past a context too. */
struct context {
	struct verbs_context verbs;
	void *zeroes[64];
};

static struct ibv_context *init_context(struct context *whole, struct ibv_device *device)
{
	*whole = (struct context){.verbs = {
		.query_port = query_port, .query_device_ex = query_device_ex, .query_rt_values = query_rt_values,
		.advise_mr = advise_mr, .alloc_dm = sv_new_dm, .free_dm = free_dm, .reg_dm_mr = reg_dm_mr,
		.alloc_parent_domain = alloc_parent_domain, .alloc_td = alloc_td, .dealloc_td = dealloc_td,
		.open_xrcd = open_xrcd, .close_xrcd = close_xrcd, .create_srq_ex = create_srq_ex, .get_srq_num = get_srq_num, .open_qp = open_qp,
		.create_cq_ex = create_cq_ex, .create_qp_ex = create_qp_ex, .sz = sizeof(struct verbs_context),
		.context = {
			.device = device, .cmd_fd = -1, .async_fd = -1, .num_comp_vectors = SV_COMP_VECTORS,
			.abi_compat = (void *)UINTPTR_MAX,
			.ops = {
				._compat_query_device = ibv_query_device, ._compat_query_port = ibv_query_port,
				.alloc_mw = alloc_mw, .bind_mw = bind_mw, .dealloc_mw = dealloc_mw,
				.poll_cq = poll_cq, .req_notify_cq = req_notify_cq,
				.post_send = post_send, .post_recv = post_recv, .post_srq_recv = post_srq_recv,
			},
		},
	}};
	return &whole->verbs.context;
}

struct ibv_context *sv_new_cm_context(struct sv_device *device)
{
	static struct context contexts[SV_MAX_DEVICES];

	return init_context(&contexts[device->index], &device->device);
}

static bool is_listed(const struct ibv_device *device)
{
	for (int i = 0; i < sv_process.device_count; i++)
		if (device == &sv_process.devices[i].device)
			return true;
	return false;
}

PUBLIC struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	if (!is_listed(device) || !sv_device_exists((struct sv_device *)device))
		return sv_pointer(SV_REFUSE(ENODEV, "the device is not from softverbs' list, or its network interface is gone"), NULL);
	struct context *whole = malloc(sizeof *whole);
	if (!whole)
		return NULL;
	struct ibv_context *context = init_context(whole, device);
	int error = SV_INJECT("ibv_open_device") ?: SV_CALL(open_context, context);
	if (error) {
		free(whole);
		return sv_pointer(error, NULL);
	}
	context->cmd_fd = open("/dev/null", O_RDWR | O_CLOEXEC); /* some programs duplicate it */
	return context;
}

PUBLIC int ibv_close_device(struct ibv_context *context)
{
	if (context == ((struct sv_device *)context->device)->cm_context)
		return 0;
	if (sv_status(SV_CALL(close_context, context)))
		return -1;
	close(context->cmd_fd);
	if (!(sv_tools & SV_CHECKER)) /* the checker keeps it for a while */
		free((char *)context - offsetof(struct context, verbs.context));
	return 0;
}

PUBLIC int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return sv_status(SV_CALL(open_context, context) ?: SV_TAKE(context->async_fd, take_async_event, context, event));
}

PUBLIC void ibv_ack_async_event(struct ibv_async_event *event)
{
	int type = event->event_type;

	if (type == IBV_EVENT_CQ_ERR)
		__atomic_fetch_add(&((struct ibv_cq *)event->element)->async_events_completed, 1, __ATOMIC_RELEASE);
	else if (type == IBV_EVENT_SRQ_ERR || type == IBV_EVENT_SRQ_LIMIT_REACHED)
		__atomic_fetch_add(&((struct ibv_srq *)event->element)->events_completed, 1, __ATOMIC_RELEASE);
	else if (type == SV_EVENT_NVME_PCI_ERR || type == SV_EVENT_NVME_TIMEOUT)
		__atomic_fetch_add(&((struct sv_nvme_ctrl *)event->element)->events_completed, 1, __ATOMIC_RELEASE);
	else if (type <= IBV_EVENT_PATH_MIG_ERR || type == IBV_EVENT_QP_LAST_WQE_REACHED ||
		 type == SV_EVENT_UNSUPPORTED_NVMF_OP)
		__atomic_fetch_add(&((struct ibv_qp *)event->element)->events_completed, 1, __ATOMIC_RELEASE);
}

PUBLIC struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, void *grh, uint8_t port)
{
	struct ibv_ah_attr attr;

	return ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr) ? NULL : ibv_create_ah(pd, &attr);
}
