/* Indirect and signature keys, as a program that links libmlx5 makes them. */
#include "qp.h"

#include <dlfcn.h>
#include <infiniband/mlx5dv.h>

enum {
	SIZE = 1 << 16,
	INDIRECT = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT,
	SIGNATURE = INDIRECT | MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE,
};

static struct ibv_pd *pd;
static struct ibv_qp *qp;
static struct ibv_qp_ex *builder;
static struct mlx5dv_qp_ex *direct;
/* Keys lie over inner, and outer is the plain memory at the other end of a transfer. */
static unsigned char *inner, *outer;
static struct ibv_mr *inner_mr, *outer_mr;

static struct ibv_qp *direct_qp(enum ibv_qp_type type, uint32_t inline_size, uint32_t flags, uint64_t requests)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, 64, NULL, NULL, 0);
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq, .recv_cq = cq, .cap = {QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, inline_size}, .qp_type = type, .sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .pd = pd, .send_ops_flags = IBV_QP_EX_WITH_SEND,
	};
	struct mlx5dv_qp_init_attr extra = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
		.create_flags = flags, .send_ops_flags = requests,
	};

	return mlx5dv_create_qp(pd->context, &attr, &extra);
}

static void use_new_qp(uint32_t inline_size, uint32_t flags)
{
	CHECK(qp = direct_qp(IBV_QPT_RC, inline_size, flags, MLX5DV_QP_EX_WITH_MKEY_CONFIGURE));
	connect_qp(qp, qp->qp_num);
	builder = ibv_qp_to_qp_ex(qp);
	direct = mlx5dv_qp_ex_from_ibv_qp_ex(builder);
}

static void set_up(void)
{
	struct ibv_device *device = ibv_get_device_list(NULL)[0];

	CHECK(mlx5dv_is_supported(device));
	struct ibv_context *context = mlx5dv_open_device(device, &(struct mlx5dv_context_attr){.flags = MLX5DV_CONTEXT_FLAGS_DEVX});
	CHECK(context && (pd = ibv_alloc_pd(context)));
	inner = (void *)map_pages(SIZE / getpagesize());
	outer = (void *)map_pages(SIZE / getpagesize());
	inner_mr = register_memory(pd, inner, SIZE);
	outer_mr = register_memory(pd, outer, SIZE);
	for (int i = 0; i < SIZE; i++)
		outer[i] = i % 251 + 1;
	use_new_qp(512, 0);
}

static struct mlx5dv_mkey *new_key(uint32_t flags)
{
	struct mlx5dv_mkey_init_attr attr = {pd, flags, 3};
	struct mlx5dv_mkey *key = mlx5dv_create_mkey(&attr);

	CHECK(key && attr.max_entries == 4 && (key->lkey & 0xff) == 0);
	return key;
}

static void start(void)
{
	ibv_wr_start(builder);
	builder->wr_flags = IBV_SEND_INLINE;
}

static void begin(struct mlx5dv_mkey *key, int setters)
{
	start();
	mlx5dv_wr_mkey_configure(direct, key, setters, &(struct mlx5dv_mkey_conf_attr){0});
}

static void finish(void)
{
	CHECK(!ibv_wr_complete(builder));
	struct ibv_wc wc = next_completion(qp->send_cq);
	CHECK(wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_DRIVER1);
}

static void lay_over(struct mlx5dv_mkey *key, struct ibv_sge memory, struct mlx5dv_sig_block_attr *signature)
{
	begin(key, signature ? 3 : 2);
	mlx5dv_wr_set_mkey_access_flags(direct, ALL_ACCESS);
	mlx5dv_wr_set_mkey_layout_list(direct, 1, &memory);
	if (signature)
		mlx5dv_wr_set_mkey_sig_block(direct, signature);
	finish();
}

/* These move the start of outer to a key and back. The key is remote in one, and local in the other. */
static enum ibv_wc_status fill(struct mlx5dv_mkey *key, uint32_t length) { return write_status(qp, part_of(outer_mr, 0, length), 0, key->rkey); }
static enum ibv_wc_status drain(struct mlx5dv_mkey *key, uint32_t length) { return write_status(qp, (struct ibv_sge){0, length, key->lkey}, outer, outer_mr->rkey); }

static struct mlx5dv_mkey_err checked(struct mlx5dv_mkey *key)
{
	struct mlx5dv_mkey_err error;

	CHECK(!mlx5dv_mkey_check(key, &error));
	return error;
}

static const struct mlx5dv_sig_crc crc32c = {MLX5DV_SIG_CRC_TYPE_CRC32C, 0xffffffff};
static const struct mlx5dv_sig_block_domain crc_4096 = {MLX5DV_SIG_TYPE_CRC, {.crc = &crc32c}, MLX5DV_BLOCK_SIZE_4096};
static const struct mlx5dv_sig_t10dif dif = {MLX5DV_SIG_T10DIF_CRC, 0xffff, 0x1234, 70, MLX5DV_SIG_T10DIF_FLAG_REF_REMAP};
static const struct mlx5dv_sig_block_domain dif_512 = {MLX5DV_SIG_TYPE_T10DIF, {.dif = &dif}, MLX5DV_BLOCK_SIZE_512};

CASE(list)
{
	set_up();
	struct mlx5dv_mkey *key = new_key(INDIRECT);
	start();
	mlx5dv_wr_mr_list(direct, key, ALL_ACCESS, 3, (struct ibv_sge[]){part_of(inner_mr, 9000, 3000), part_of(inner_mr, 0, 0), part_of(inner_mr, 8, 2000)});
	finish();
	CHECK(fill(key, 5000) == IBV_WC_SUCCESS);
	CHECK(!memcmp(inner + 9000, outer, 3000) && !memcmp(inner + 8, outer + 3000, 2000) && !inner[7] && !inner[2008]);
	post_request(qp, IBV_WR_RDMA_READ, part_of(outer_mr, 10000, 5000), 0, key->rkey);
	CHECK(next_completion(qp->send_cq).status == IBV_WC_SUCCESS && !memcmp(outer + 10000, outer, 5000));

	uint64_t *word = (uint64_t *)(inner + 16), before = *word;
	start();
	ibv_wr_atomic_fetch_add(builder, key->rkey, 3008, 5);
	ibv_wr_set_sge(builder, outer_mr->lkey, (uintptr_t)outer, 8);
	CHECK(!ibv_wr_complete(builder) && next_completion(qp->send_cq).status == IBV_WC_SUCCESS && *word == before + 5);
	CHECK(fill(key, 5001) != IBV_WC_SUCCESS && !inner[2008]);
	CHECK(!mlx5dv_destroy_mkey(key));
}

CASE(interleaved)
{
	set_up();
	struct mlx5dv_mkey *key = new_key(INDIRECT);
	struct mlx5dv_mr_interleaved entries[] = {{(uintptr_t)inner, 100, 28, inner_mr->lkey}, {(uintptr_t)inner + 30000, 4, 0, inner_mr->lkey}};
	start();
	mlx5dv_wr_mr_interleaved(direct, key, ALL_ACCESS, 50, 2, entries);
	finish();
	CHECK(fill(key, 50 * 104) == IBV_WC_SUCCESS);
	for (int i = 0; i < 50; i++)
		CHECK(!memcmp(inner + i * 128, outer + i * 104, 100) && !inner[i * 128 + 100] && !memcmp(inner + 30000 + i * 4, outer + i * 104 + 100, 4));
}

CASE(crc_is_stored_apart_and_checked)
{
	set_up();
	struct mlx5dv_mkey *key = new_key(SIGNATURE);
	struct mlx5dv_mr_interleaved entries[] = {{(uintptr_t)inner, 4096, 0, inner_mr->lkey}, {(uintptr_t)inner + 30000, 4, 0, inner_mr->lkey}};
	begin(key, 3);
	mlx5dv_wr_set_mkey_sig_block(direct, &(struct mlx5dv_sig_block_attr){.mem = &crc_4096, .check_mask = MLX5DV_SIG_MASK_CRC32C});
	mlx5dv_wr_set_mkey_layout_interleaved(direct, 2, 2, entries);
	mlx5dv_wr_set_mkey_access_flags(direct, ALL_ACCESS);
	finish();
	memset(outer, 'a', 8192);
	CHECK(fill(key, 8192) == IBV_WC_SUCCESS && !memcmp(inner + 30000, "\xa2\x4c\xc7\x26\xa2\x4c\xc7\x26", 8));
	CHECK(drain(key, 8192) == IBV_WC_SUCCESS && checked(key).err_type == MLX5DV_MKEY_NO_ERR);
	inner[5000]++;
	CHECK(drain(key, 8192) == IBV_WC_SUCCESS);
	struct mlx5dv_mkey_err error = checked(key);
	CHECK(error.err_type == MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD && error.err.sig.offset / 4100 == 1 && error.err.sig.actual_value == 0xa24cc726);
	CHECK(checked(key).err_type == MLX5DV_MKEY_NO_ERR);
}

CASE(tags_are_inserted_checked_and_reset)
{
	set_up();
	struct mlx5dv_mkey *key = new_key(SIGNATURE);
	memset(inner, 0xa5, 4096);
	lay_over(key, part_of(inner_mr, 0, 4096), &(struct mlx5dv_sig_block_attr){.wire = &dif_512, .check_mask = 0xff});
	CHECK(drain(key, 8 * 520) == IBV_WC_SUCCESS && !memcmp(outer + 3 * 520 + 512, "\xec\x7d\x12\x34\0\0\0\x49", 8));
	CHECK(fill(key, 8 * 520) == IBV_WC_SUCCESS && checked(key).err_type == MLX5DV_MKEY_NO_ERR);
	outer[2 * 520 - 1] = 9;
	outer[5 * 520]++;
	CHECK(fill(key, 8 * 520) == IBV_WC_SUCCESS);
	struct mlx5dv_mkey_err error = checked(key);
	CHECK(error.err_type == MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG && error.err.sig.offset == 2 * 520 - 1);
	CHECK(error.err.sig.expected_value == 71 && error.err.sig.actual_value == 9);

	start();
	mlx5dv_wr_mkey_configure(direct, key, 0, &(struct mlx5dv_mkey_conf_attr){.conf_flags = MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR});
	finish();
	CHECK(fill(key, 4096) == IBV_WC_SUCCESS && !memcmp(inner, outer, 4096));
}

CASE(copy_mask_passes_a_tag_on)
{
	set_up();
	struct mlx5dv_mkey *key = new_key(SIGNATURE);
	memset(outer, 0xa5, 520);
	lay_over(key, part_of(inner_mr, 0, 520), &(struct mlx5dv_sig_block_attr){&dif_512, &dif_512, MLX5DV_SIG_BLOCK_ATTR_FLAG_COPY_MASK, 0, 0x20});
	CHECK(fill(key, 520) == IBV_WC_SUCCESS && !memcmp(inner + 512, "\xec\x7d\xa5\x34\0\0\0\x46", 8));
}

CASE(pipelining_stops_before_the_response)
{
	struct ibv_async_event event;
	struct ibv_wc wc;

	set_up();
	use_new_qp(512, MLX5DV_QP_CREATE_SIG_PIPELINING);
	struct mlx5dv_mkey *key = new_key(SIGNATURE);
	lay_over(key, part_of(inner_mr, 0, 4096), &(struct mlx5dv_sig_block_attr){.wire = &dif_512, .check_mask = 0xff});
	CHECK(mlx5dv_qp_cancel_posted_send_wrs(direct, 2) == -EINVAL);
	ibv_wr_start(builder);
	builder->wr_flags = 0;
	builder->wr_id = 1;
	ibv_wr_rdma_read(builder, outer_mr->rkey, (uintptr_t)outer);
	ibv_wr_set_sge(builder, key->lkey, 0, 8 * 520);
	for (builder->wr_id = 2; builder->wr_id <= 3; builder->wr_id++) {
		builder->wr_flags = IBV_SEND_FENCE;
		ibv_wr_rdma_write(builder, inner_mr->rkey, (uintptr_t)inner + 9000 + builder->wr_id);
		ibv_wr_set_sge(builder, outer_mr->lkey, (uintptr_t)outer, 1);
	}
	CHECK(!ibv_wr_complete(builder));
	CHECK(!ibv_get_async_event(pd->context, &event) && event.event_type == IBV_EVENT_SQ_DRAINED);
	ibv_ack_async_event(&event);
	CHECK(next_completion(qp->send_cq).wr_id == 1 && !ibv_poll_cq(qp->send_cq, 1, &wc));
	CHECK(checked(key).err_type == MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD);
	CHECK(mlx5dv_qp_cancel_posted_send_wrs(direct, 1) == 0 && mlx5dv_qp_cancel_posted_send_wrs(direct, 2) == 1);
	CHECK(!ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE));
	for (uint64_t id = 2; id <= 3; id++) {
		wc = next_completion(qp->send_cq);
		CHECK(wc.wr_id == id && wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RDMA_WRITE);
	}
	CHECK(!inner[9002] && inner[9003]);
}

static enum ibv_wc_status invalidate_remotely(struct mlx5dv_mkey *key)
{
	post_receive(qp, part_of(inner_mr, 0, 8));
	start();
	ibv_wr_send_inv(builder, key->rkey);
	CHECK(!ibv_wr_complete(builder));
	return next_completion(qp->send_cq).status ?: next_completion(qp->send_cq).status;
}

CASE(tags_and_invalidation)
{
	set_up();
	struct mlx5dv_mkey *key = new_key(INDIRECT | MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG | MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE), stale = *key;
	key->lkey = key->rkey = ibv_inc_rkey(key->lkey);
	lay_over(key, part_of(inner_mr, 0, 64), NULL);
	CHECK(fill(key, 64) == IBV_WC_SUCCESS && drain(&stale, 64) == IBV_WC_LOC_PROT_ERR);
	use_new_qp(0, 0);
	CHECK(invalidate_remotely(key) == IBV_WC_SUCCESS && drain(key, 64) == IBV_WC_LOC_PROT_ERR);
	use_new_qp(0, 0);
	lay_over(key = new_key(INDIRECT), part_of(inner_mr, 0, 64), NULL);
	CHECK(invalidate_remotely(key) != IBV_WC_SUCCESS);
}

CASE(keys_nest_but_not_in_a_cycle)
{
	set_up();
	struct mlx5dv_mkey *lower = new_key(INDIRECT), *upper = new_key(SIGNATURE);
	lay_over(lower, part_of(inner_mr, 100, 9000), NULL);
	lay_over(upper, (struct ibv_sge){10, 4100, lower->lkey}, &(struct mlx5dv_sig_block_attr){.mem = &crc_4096});
	CHECK(fill(upper, 4096) == IBV_WC_SUCCESS && !memcmp(inner + 110, outer, 4096));
	lay_over(lower, (struct ibv_sge){0, 4110, upper->lkey}, NULL);
	CHECK(drain(upper, 100) == IBV_WC_LOC_PROT_ERR);
}

CASE(lost_memory_is_never_touched)
{
	set_up();
	struct mlx5dv_mkey *key = new_key(INDIRECT);
	if (!strcmp(argument, "read-only"))
		inner_mr = ibv_reg_mr(pd, inner, SIZE, 0);
	lay_over(key, part_of(inner_mr, 0, 64), NULL);
	if (!strcmp(argument, "deregistered"))
		CHECK(!ibv_dereg_mr(inner_mr));
	if (!strcmp(argument, "unmapped")) {
		CHECK(!munmap(inner, SIZE));
		CHECK(mmap(inner, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == inner);
	}
	CHECK(fill(key, 64) != IBV_WC_SUCCESS && !inner[0]);
}

static int signature_error(struct mlx5dv_mkey *key, struct mlx5dv_sig_block_attr attr)
{
	begin(key, 1);
	mlx5dv_wr_set_mkey_sig_block(direct, &attr);
	return ibv_wr_complete(builder);
}

static int list_error(struct mlx5dv_mkey *key, uint32_t access, int entries)
{
	start();
	mlx5dv_wr_mr_list(direct, key, access, entries, (struct ibv_sge[8]){0});
	return ibv_wr_complete(builder);
}

CASE(bad_requests_are_refused)
{
	struct mlx5dv_mkey_err error;

	set_up();
	struct mlx5dv_mkey *plain = new_key(INDIRECT), *key = new_key(SIGNATURE);
	CHECK(!mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){pd, 0, 1}) && errno == EOPNOTSUPP);
	CHECK(!mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO, 1}) && errno == EOPNOTSUPP);
	CHECK(!direct_qp(IBV_QPT_UC, 0, 0, MLX5DV_QP_EX_WITH_MR_LIST) && errno == EOPNOTSUPP);
	CHECK(!direct_qp(IBV_QPT_RC, 0, 0, MLX5DV_QP_EX_WITH_RAW_WQE) && errno == EOPNOTSUPP);
	CHECK(mlx5dv_mkey_check(plain, &error) == EINVAL);
	CHECK(list_error(key, 0, 5) == ENOMEM && list_error(key, IBV_ACCESS_MW_BIND, 1) == EINVAL);
	CHECK(signature_error(plain, (struct mlx5dv_sig_block_attr){.mem = &dif_512}) == EINVAL);
	CHECK(signature_error(key, (struct mlx5dv_sig_block_attr){0}) == EINVAL);
	CHECK(signature_error(key, (struct mlx5dv_sig_block_attr){&dif_512, &crc_4096, MLX5DV_SIG_BLOCK_ATTR_FLAG_COPY_MASK}) == EINVAL);
	struct mlx5dv_sig_block_domain domain = {MLX5DV_SIG_TYPE_CRC, {.crc = &(struct mlx5dv_sig_crc){.seed = 5}}};
	CHECK(signature_error(key, (struct mlx5dv_sig_block_attr){.mem = &domain}) == EINVAL);
	domain = (struct mlx5dv_sig_block_domain){MLX5DV_SIG_TYPE_CRC, {.crc = &crc32c}, 5};
	CHECK(signature_error(key, (struct mlx5dv_sig_block_attr){.mem = &domain}) == EINVAL);
	for (int setters = 0; setters <= 3; setters += 3) {
		begin(key, setters);
		mlx5dv_wr_set_mkey_access_flags(direct, 0);
		CHECK(ibv_wr_complete(builder) == EINVAL);
	}
	ibv_wr_start(builder);
	builder->wr_flags = 0;
	mlx5dv_wr_mr_list(direct, key, 0, 0, NULL);
	CHECK(ibv_wr_complete(builder) == EOPNOTSUPP);
	begin(key, 0);
	ibv_wr_abort(builder);
	CHECK(drain(key, 1) == IBV_WC_LOC_PROT_ERR);

	use_new_qp(0, 0);
	begin(key, 2);
	mlx5dv_wr_set_mkey_layout_list(direct, 1, &(struct ibv_sge){0});
	mlx5dv_wr_set_mkey_sig_block(direct, &(struct mlx5dv_sig_block_attr){.mem = &dif_512});
	CHECK(ibv_wr_complete(builder) == ENOMEM);
}

CASE(capabilities)
{
	struct mlx5dv_context attr = {.comp_mask = ~0ull};

	CHECK(!mlx5dv_query_device(open_device(), &attr) && attr.comp_mask == MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD);
	CHECK(attr.sig_caps.block_size == 0x1f && attr.sig_caps.block_prot == 3 && attr.sig_caps.t10dif_bg == 3 && attr.sig_caps.crc_type == 7);
}

CASE(other_calls_fail)
{
	pd = new_pd();
	qp = new_qp(pd, NULL);
	struct mlx5dv_qp queues;
	struct mlx5dv_obj object = {.qp = {qp, &queues}};
	char command[64] = "";

	CHECK(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP) == EOPNOTSUPP);
	CHECK(mlx5dv_devx_general_cmd(pd->context, command, sizeof command, command, sizeof command) == EOPNOTSUPP);
	CHECK(mlx5dv_modify_qp_udp_sport(qp, 50000) == EOPNOTSUPP);
	CHECK(!mlx5dv_devx_alloc_uar(pd->context, 0) && errno == EOPNOTSUPP);
	CHECK(!mlx5dv_create_cq(pd->context, &(struct ibv_cq_init_attr_ex){.cqe = 1}, NULL) && errno == EOPNOTSUPP);
	CHECK(!mlx5dv_dr_domain_create(pd->context, MLX5DV_DR_DOMAIN_TYPE_NIC_RX) && errno == EOPNOTSUPP);
}

CASE(not_an_mlx5_device)
{
	pd = new_pd();
	CHECK(!mlx5dv_is_supported(pd->context->device));
	CHECK(!mlx5dv_open_device(pd->context->device, &(struct mlx5dv_context_attr){0}) && errno == EOPNOTSUPP);
	CHECK(mlx5dv_query_device(pd->context, &(struct mlx5dv_context){0}) == EOPNOTSUPP);
	CHECK(!mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){pd, INDIRECT, 1}) && errno == EOPNOTSUPP);
	CHECK(!direct_qp(IBV_QPT_RC, 0, 0, 0) && errno == EOPNOTSUPP);
}

CASE(opened_at_run_time)
{
	void *library = dlopen("libmlx5.so.1", RTLD_NOW);

	CHECK(library);
	bool (*is_supported)(struct ibv_device *) = dlvsym(library, "mlx5dv_is_supported", "MLX5_1.8");
	CHECK(is_supported && is_supported == dlsym(library, "mlx5dv_is_supported") && is_supported(ibv_get_device_list(NULL)[0]));
}
