/* The layouts of libmlx5's direct verbs, as far as softverbs has them. The rules of verbs_abi.h apply. */
#pragma once
#include "verbs_abi.h"

enum {
	IBV_WR_DRIVER1 = 11,
	IBV_QP_EX_WITH_LOCAL_INV = 1 << 7,
	MLX5DV_CONTEXT_FLAGS_DEVX = 1,
	MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD = 1 << 10,
	MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS = 1,
	MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS = 1 << 2,
	MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE = 1 << 3,
	MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE = 1 << 4,
	MLX5DV_QP_CREATE_SIG_PIPELINING = 1 << 6,
	MLX5DV_QP_EX_WITH_MR_INTERLEAVED = 1,
	MLX5DV_QP_EX_WITH_MR_LIST = 1 << 1,
	MLX5DV_QP_EX_WITH_MKEY_CONFIGURE = 1 << 2,
	MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT = 1,
	MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE = 1 << 1,
	MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG = 1 << 3,
	MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE = 1 << 4,
	MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR = 1,
	MLX5DV_SIG_TYPE_T10DIF = 0,
	MLX5DV_SIG_TYPE_CRC = 1,
	MLX5DV_SIG_T10DIF_CRC = 0,
	MLX5DV_SIG_T10DIF_CSUM = 1,
	MLX5DV_SIG_T10DIF_FLAG_REF_REMAP = 1,
	MLX5DV_SIG_T10DIF_FLAG_APP_ESCAPE = 1 << 1,
	MLX5DV_SIG_T10DIF_FLAG_APP_REF_ESCAPE = 1 << 2,
	MLX5DV_SIG_CRC_TYPE_CRC32 = 0,
	MLX5DV_SIG_CRC_TYPE_CRC32C = 1,
	MLX5DV_SIG_CRC_TYPE_CRC64_XP10 = 2,
	MLX5DV_SIG_BLOCK_ATTR_FLAG_COPY_MASK = 1,
	MLX5DV_BLOCK_SIZE_512 = 0,
	MLX5DV_BLOCK_SIZE_520 = 1,
	MLX5DV_BLOCK_SIZE_4048 = 2,
	MLX5DV_BLOCK_SIZE_4096 = 3,
	MLX5DV_BLOCK_SIZE_4160 = 4,
	MLX5DV_MKEY_NO_ERR = 0,
	MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD = 1,
	MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG = 2,
	MLX5DV_MKEY_SIG_BLOCK_BAD_APPTAG = 3,
};

/* Only its start: later versions are longer. */
struct mlx5dv_context_attr {
	uint32_t flags;
	uint64_t comp_mask;
};

struct mlx5dv_sig_caps {
	uint64_t block_size;
	uint32_t block_prot;
	uint16_t t10dif_bg, crc_type;
};

/* Only its start. A program's may be shorter still, so only what comp_mask asks for is written. */
struct mlx5dv_context {
	uint8_t version;
	uint64_t flags, comp_mask;
	uint64_t sv_unused[10];
	struct mlx5dv_sig_caps sig_caps;
};

struct mlx5dv_qp_init_attr {
	uint64_t comp_mask;
	uint32_t create_flags;
	uint64_t sv_unused[2];
	uint64_t send_ops_flags;
};

struct mlx5dv_mkey_init_attr {
	struct ibv_pd *pd;
	uint32_t create_flags;
	uint16_t max_entries;
};

struct mlx5dv_mkey {
	uint32_t lkey, rkey;
};

struct mlx5dv_mkey_conf_attr {
	uint32_t conf_flags;
	uint64_t comp_mask;
};

struct mlx5dv_mr_interleaved {
	uint64_t addr;
	uint32_t bytes_count, bytes_skip, lkey;
};

struct mlx5dv_sig_t10dif {
	uint32_t bg_type;
	uint16_t bg, app_tag;
	uint32_t ref_tag;
	uint16_t flags;
};

struct mlx5dv_sig_crc {
	uint32_t type;
	uint64_t seed;
};

struct mlx5dv_sig_block_domain {
	uint32_t sig_type;
	void *sig;
	uint32_t block_size;
	uint64_t comp_mask;
};

struct mlx5dv_sig_block_attr {
	struct mlx5dv_sig_block_domain *mem, *wire;
	uint32_t flags;
	uint8_t check_mask, copy_mask;
	uint64_t comp_mask;
};

struct mlx5dv_sig_err {
	uint64_t actual_value, expected_value, offset;
};

struct mlx5dv_mkey_err {
	uint32_t err_type;
	struct mlx5dv_sig_err err;
};

struct mlx5dv_qp_ex {
	uint64_t comp_mask;
	void *wr_set_dc_addr, *wr_mr_interleaved, *wr_mr_list, *wr_mkey_configure, *wr_set_mkey_access_flags;
	void *wr_set_mkey_layout_list, *wr_set_mkey_layout_interleaved, *wr_set_mkey_sig_block;
	void *wr_raw_wqe, *wr_set_dc_addr_stream, *wr_memcpy, *wr_set_mkey_crypto;
};
