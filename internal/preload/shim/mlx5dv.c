/* libmlx5's direct verbs for indirect and signature keys. mlx5dv_unsupported.c has the other calls. */
#include "library.h"

static struct ibv_context *shared_context(struct ibv_device *device) { return ((struct sv_device *)device)->cm_context; }

PUBLIC bool mlx5dv_is_supported(struct ibv_device *device) { return device && !SV_CALL(mlx5_check_open, shared_context(device), NULL); }

PUBLIC struct ibv_context *mlx5dv_open_device(struct ibv_device *device, struct mlx5dv_context_attr *attr)
{
	return sv_errno(device ? SV_CALL(mlx5_check_open, shared_context(device), attr) : EINVAL) ? NULL : ibv_open_device(device);
}

PUBLIC struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, struct mlx5dv_qp_init_attr *direct)
{
	struct ibv_qp_init_attr_ex plain;

	if (sv_errno(SV_CALL(mlx5_plan_qp, context, attr, direct, &plain)))
		return NULL;
	struct ibv_qp *qp = create_qp_ex(context, &plain);
	if (!qp)
		return NULL;
	int error = SV_CALL(mlx5_extend_qp, qp, direct);
	if (error) {
		ibv_destroy_qp(qp);
		return sv_pointer(error, NULL);
	}
	attr->cap = plain.cap;
	return qp;
}

PUBLIC struct mlx5dv_mkey *mlx5dv_create_mkey(struct mlx5dv_mkey_init_attr *attr)
{
	struct mlx5dv_mkey *key = NULL;
	int error = SV_CREATE(mlx5_create_mkey, &key, attr);

	return sv_pointer(error, key);
}

static struct sv_qp *whole(struct mlx5dv_qp_ex *direct) { return (void *)((char *)direct - offsetof(struct sv_qp, mlx5)); }

PUBLIC int mlx5dv_qp_cancel_posted_send_wrs(struct mlx5dv_qp_ex *direct, uint64_t wr_id)
{
	int count = 0;
	int error = direct ? SV_CALL(mlx5_cancel_posted, whole(direct), wr_id, &count) : EINVAL;

	return error ? -sv_errno(error) : count;
}

/* Passes a step of a request to the engine. The first error is kept for ibv_wr_complete. */
#define BUILD(direct, name, ...) ({ \
	struct sv_qp *qp = whole(direct); \
	if (!qp->builder.error) \
		qp->builder.error = sv_is_live(&qp->handle) ? SV_CALL(name, qp, __VA_ARGS__) : EINVAL; \
})

static void configure(struct mlx5dv_qp_ex *direct, struct mlx5dv_mkey *key, uint8_t setters, struct mlx5dv_mkey_conf_attr *attr)
{
	sv_builder_begin(whole(direct), IBV_WR_DRIVER1);
	BUILD(direct, mlx5_begin_configuration, key, setters, attr);
}

static void set_access(struct mlx5dv_qp_ex *direct, uint32_t access) { BUILD(direct, mlx5_set_access, access); }
static void set_list(struct mlx5dv_qp_ex *direct, uint16_t count, struct ibv_sge *list) { BUILD(direct, mlx5_set_list, count, list); }
static void set_signature(struct mlx5dv_qp_ex *direct, struct mlx5dv_sig_block_attr *attr) { BUILD(direct, mlx5_set_signature, attr); }

static void set_interleaved(struct mlx5dv_qp_ex *direct, uint32_t rounds, uint16_t count, struct mlx5dv_mr_interleaved *list)
{
	BUILD(direct, mlx5_set_interleaved, rounds, count, list);
}

static void register_list(struct mlx5dv_qp_ex *direct, struct mlx5dv_mkey *key, uint32_t access, uint16_t count, struct ibv_sge *list)
{
	configure(direct, key, 2, &(struct mlx5dv_mkey_conf_attr){0});
	set_access(direct, access);
	set_list(direct, count, list);
}

static void register_interleaved(struct mlx5dv_qp_ex *direct, struct mlx5dv_mkey *key, uint32_t access, uint32_t rounds, uint16_t count,
				 struct mlx5dv_mr_interleaved *list)
{
	configure(direct, key, 2, &(struct mlx5dv_mkey_conf_attr){0});
	set_access(direct, access);
	set_interleaved(direct, rounds, count, list);
}

static void unsupported(struct mlx5dv_qp_ex *direct) { whole(direct)->builder.error = SV_REFUSE(EOPNOTSUPP, "softverbs doesn't have this request"); }

/* As in libmlx5 this never fails. On a QP that was not made for them, the requests do. */
PUBLIC struct mlx5dv_qp_ex *mlx5dv_qp_ex_from_ibv_qp_ex(struct sv_qp *qp)
{
	if (!qp)
		return sv_pointer(SV_REFUSE(EINVAL, "the QP is null"), NULL);
	if (!qp->mlx5.wr_mkey_configure) {
		qp->mlx5 = (struct mlx5dv_qp_ex){
			.wr_mkey_configure = configure, .wr_mr_list = register_list, .wr_mr_interleaved = register_interleaved,
			.wr_set_mkey_access_flags = set_access, .wr_set_mkey_sig_block = set_signature,
			.wr_set_mkey_layout_list = set_list, .wr_set_mkey_layout_interleaved = set_interleaved,
			.wr_set_dc_addr = unsupported, .wr_set_dc_addr_stream = unsupported, .wr_raw_wqe = unsupported,
			.wr_memcpy = unsupported, .wr_set_mkey_crypto = unsupported,
		};
	}
	return &qp->mlx5;
}
