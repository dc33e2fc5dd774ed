package main

// #include "boundary.h"
import "C"

import (
	"syscall"
	"unsafe"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

func (dev *openDevice) checkMlx5dv() error {
	if !dev.caps.Behavior.Mlx5dv {
		return dev.caps.Missing(syscall.EOPNOTSUPP, "mlx5dv")
	}
	return nil
}

func withMlx5(c *C.struct_ibv_context, body func(*openDevice) error) C.int {
	return withDevice(c, func(dev *openDevice) error {
		if err := dev.checkMlx5dv(); err != nil {
			return err
		}
		return body(dev)
	})
}

// sv_mlx5_check_open takes the flag for DEVX, which the manual pages ask of every user of these keys.
// The DEVX calls themselves fail.
//
//export sv_mlx5_check_open
func sv_mlx5_check_open(c *C.struct_ibv_context, attr *C.struct_mlx5dv_context_attr) C.int {
	return withMlx5(c, func(*openDevice) error {
		if attr != nil && (attr.flags&^C.MLX5DV_CONTEXT_FLAGS_DEVX != 0 || attr.comp_mask != 0) {
			return errs.Invalid("mlx5dv_open_device takes only the flag for DEVX")
		}
		return nil
	})
}

//export sv_mlx5dv_query_device
func sv_mlx5dv_query_device(c *C.struct_ibv_context, attr *C.struct_mlx5dv_context) C.int {
	return withMlx5(c, func(dev *openDevice) error {
		if attr == nil {
			return errNull
		}
		attr.version = 0
		attr.flags = 0
		attr.comp_mask &= when[C.uint64_t](dev.caps.Signatures, C.MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD)
		if attr.comp_mask != 0 {
			attr.sig_caps = signatureCaps
		}
		return nil
	})
}

// directQPFlags returns what a program asks of mlx5dv_create_qp beyond an ordinary QP.
func directQPFlags(attr *C.struct_mlx5dv_qp_init_attr) (create C.uint32_t, configuresKeys bool, err error) {
	const (
		scatter     = C.MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE | C.MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE
		keyRequests = C.MLX5DV_QP_EX_WITH_MR_INTERLEAVED | C.MLX5DV_QP_EX_WITH_MR_LIST | C.MLX5DV_QP_EX_WITH_MKEY_CONFIGURE
	)
	if attr == nil {
		return 0, false, nil
	}
	create = when(attr.comp_mask&C.MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS != 0, attr.create_flags)
	requests := when(attr.comp_mask&C.MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS != 0, attr.send_ops_flags)
	switch {
	case attr.comp_mask&^(C.MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS|C.MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS) != 0:
		err = unsupported("dynamically connected QPs")
	case create&^(scatter|C.MLX5DV_QP_CREATE_SIG_PIPELINING) != 0:
		err = unsupported("such flag of mlx5dv_create_qp")
	case create&scatter == scatter:
		err = errs.Invalid("a QP can't both allow and disable scatter to CQE")
	case requests&^keyRequests != 0:
		err = unsupported("raw or memcpy work requests")
	}
	return create, requests != 0, err
}

// sv_mlx5_plan_qp gives the attributes of the ordinary QP that sv_mlx5_extend_qp then extends.
//
//export sv_mlx5_plan_qp
func sv_mlx5_plan_qp(c *C.struct_ibv_context, attr *C.struct_ibv_qp_init_attr_ex, direct *C.struct_mlx5dv_qp_init_attr, plain *C.struct_ibv_qp_init_attr_ex) C.int {
	return withMlx5(c, func(*openDevice) error {
		if attr == nil {
			return errNull
		}
		*plain = *attr
		_, configuresKeys, err := directQPFlags(direct)
		if err != nil || !configuresKeys {
			return err
		}
		if attr.qp_type != C.IBV_QPT_RC {
			return errs.New(syscall.EOPNOTSUPP, "only an RC QP configures keys")
		}
		// In a card's send queue these requests take as much room as a local invalidate (_sq_overhead).
		plain.send_ops_flags = when(attr.comp_mask&C.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0, attr.send_ops_flags) | C.IBV_QP_EX_WITH_LOCAL_INV
		plain.comp_mask |= C.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
		return nil
	})
}

//export sv_mlx5_extend_qp
func sv_mlx5_extend_qp(c *C.struct_ibv_qp, direct *C.struct_mlx5dv_qp_init_attr) C.int {
	return with(c, func(q *queuePair) error {
		create, configuresKeys, err := directQPFlags(direct)
		if create&C.MLX5DV_QP_CREATE_SIG_PIPELINING != 0 {
			q.qp.EnablePipelining()
		}
		if configuresKeys {
			q.c.builder.operations |= 1 << verbs.OpConfigure
		}
		// libmlx5 builds every request that the QP's type has, whichever were asked for (mlx5_qp_fill_wr_pfns).
		for _, op := range sendOps {
			if q.dev().nic.CheckOp(q.qp.Kind(), op) == nil {
				q.c.builder.operations |= 1 << op
			}
		}
		return err
	})
}

//export sv_mlx5_cancel_posted
func sv_mlx5_cancel_posted(c *C.struct_sv_qp, id C.uint64_t, count *C.int) C.int {
	return with(c, func(q *queuePair) error {
		if err := q.dev().checkMlx5dv(); err != nil {
			return err
		}
		canceled, err := q.qp.CancelPosted(uint64(id))
		*count = C.int(canceled)
		return err
	})
}

// indirectKey is an mlx5dv_mkey.
type indirectKey struct{ keyed }

//export sv_mlx5_create_mkey
func sv_mlx5_create_mkey(result **C.struct_mlx5dv_mkey, attr *C.struct_mlx5dv_mkey_init_attr) C.int {
	const knownFlags = C.MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | C.MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE |
		C.MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG | C.MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE
	if attr == nil {
		return errno(errNull)
	}
	return with(attr.pd, func(d *domain) error {
		if err := d.dev().checkMlx5dv(); err != nil {
			return err
		}
		if attr.create_flags == 0 || attr.create_flags&^knownFlags != 0 {
			return unsupported("such kind of mlx5dv key")
		}
		if err := d.spread.PinToShard(); err != nil {
			return err
		}
		entries := roundUp(int(attr.max_entries), entriesPerBlock)
		key, err := d.keys.NewIndirectKey(mr.IndirectSpec{
			MaxEntries:       entries,
			Signature:        attr.create_flags&C.MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE != 0,
			RemoteInvalidate: attr.create_flags&C.MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE != 0,
		})
		if err != nil {
			return err
		}
		attr.max_entries = max(attr.max_entries, C.uint16_t(entries))
		*result = register[C.struct_mlx5dv_mkey](&indirectKey{keyed{d.child(), key}})
		**result = C.struct_mlx5dv_mkey{lkey: C.uint32_t(key.Value()), rkey: C.uint32_t(key.Value())}
		return nil
	})
}

//export sv_mlx5dv_destroy_mkey
func sv_mlx5dv_destroy_mkey(c *C.struct_mlx5dv_mkey) C.int { return destroyEntry[*indirectKey](c) }

var mkeyErrors = [...]C.uint32_t{
	t10dif.BadGuard: C.MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD, t10dif.BadRef: C.MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG, t10dif.BadApp: C.MLX5DV_MKEY_SIG_BLOCK_BAD_APPTAG,
}

//export sv__mlx5dv_mkey_check
func sv__mlx5dv_mkey_check(c *C.struct_mlx5dv_mkey, result *C.struct_mlx5dv_mkey_err, size C.size_t) C.int {
	return with(c, func(k *indirectKey) error {
		if result == nil || uintptr(size) < unsafe.Sizeof(*result) {
			return errs.Invalid("checking a key needs a place for the result")
		}
		bad, err := k.key.TakeBadBlock()
		if err != nil {
			return err
		}
		result.err_type = C.MLX5DV_MKEY_NO_ERR
		if bad != nil {
			result.err_type = mkeyErrors[bad.Kind]
			result.err = C.struct_mlx5dv_sig_err{actual_value: C.uint64_t(bad.Actual), expected_value: C.uint64_t(bad.Expected), offset: C.uint64_t(bad.Offset)}
		}
		return nil
	})
}
