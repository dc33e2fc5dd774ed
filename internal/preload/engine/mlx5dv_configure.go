package main

// #include "boundary.h"
import "C"

import (
	"math"
	"syscall"
	"unsafe"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// keyRequest is a request that mlx5dv_wr_mkey_configure has begun, and that its setters fill in.
type keyRequest struct {
	change       mr.Configuration
	settersToGo  int
	layoutLength int // the entries' room in a card's request, which a signature follows
}

// A card's request holds the layout and the signature where inline data would go, in blocks of 64 bytes.
const (
	entriesPerBlock  = 4
	signatureEntries = entriesPerBlock
)

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// sv_mlx5_begin_configuration, like the setters, runs between ibv_wr_start and ibv_wr_complete.
//
//export sv_mlx5_begin_configuration
func sv_mlx5_begin_configuration(c *C.struct_sv_qp, key *C.struct_mlx5dv_mkey, setters C.uint8_t, attr *C.struct_mlx5dv_mkey_conf_attr) C.int {
	switch {
	case key == nil || attr == nil:
		return errno(errNull)
	case verbs.Flags(c.ex.wr_flags)&verbs.Inline == 0:
		return errno(errs.New(syscall.EOPNOTSUPP, "a request that configures a key needs IBV_SEND_INLINE"))
	case attr.conf_flags&^C.MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR != 0 || attr.comp_mask != 0:
		return errno(unsupported("such flag of mlx5dv_wr_mkey_configure"))
	}
	q := (*queuePair)(c.handle.self)
	if q.keyRequests == nil {
		q.keyRequests = map[*C.struct_ibv_send_wr]*keyRequest{}
	}
	q.keyRequests[c.builder.current] = &keyRequest{
		change: mr.Configuration{Key: wire.Key(key.lkey), ResetSignature: attr.conf_flags != 0}, settersToGo: int(setters),
	}
	return 0
}

// withKeyRequest runs a setter on the request in hand.
func withKeyRequest(c *C.struct_sv_qp, set func(*keyRequest) error) C.int {
	wr := c.builder.current
	if wr == nil || wr.opcode != C.IBV_WR_DRIVER1 {
		return errno(errs.Invalid("a key's setter must follow mlx5dv_wr_mkey_configure"))
	}
	request := (*queuePair)(c.handle.self).keyRequests[wr]
	if request == nil || request.settersToGo == 0 {
		return errno(errs.Invalid("there are more setters than mlx5dv_wr_mkey_configure announced"))
	}
	request.settersToGo--
	return errno(set(request))
}

func setOnce[T any](place **T, value *T, what string) error {
	if *place != nil {
		return errs.Invalid("a request sets a key's %s only once", what)
	}
	*place = value
	return nil
}

//export sv_mlx5_set_access
func sv_mlx5_set_access(c *C.struct_sv_qp, access C.uint32_t) C.int {
	return withKeyRequest(c, func(r *keyRequest) error { return setOnce(&r.change.Access, new(verbs.Access(access)), "access flags") })
}

//export sv_mlx5_set_list
func sv_mlx5_set_list(c *C.struct_sv_qp, count C.uint16_t, list *C.struct_ibv_sge) C.int {
	return withKeyRequest(c, func(r *keyRequest) error {
		sges, err := scatterList(list, C.int(count))
		if err != nil {
			return err
		}
		entries := make([]mr.Entry, count)
		for i, sge := range sges {
			entries[i] = mr.Entry{Key: sge.Key, Address: sge.Address, Length: sge.Length}
		}
		r.layoutLength = len(entries)
		return setOnce(&r.change.Layout, mr.NewLayout(entries, 1), "layout")
	})
}

//export sv_mlx5_set_interleaved
func sv_mlx5_set_interleaved(c *C.struct_sv_qp, rounds C.uint32_t, count C.uint16_t, list *C.struct_mlx5dv_mr_interleaved) C.int {
	return withKeyRequest(c, func(r *keyRequest) error {
		if list == nil {
			return errNull
		}
		entries := make([]mr.Entry, count)
		for i, e := range unsafe.Slice(list, count) {
			// libmlx5 silently drops the higher bits (umr_strided_seg_create), so a card would use other memory.
			if stride := uint64(e.bytes_count) + uint64(e.bytes_skip); stride > math.MaxUint16 {
				return errs.Invalid("an interleaved entry and its gap hold at most %d bytes, not %d", math.MaxUint16, stride)
			}
			entries[i] = mr.Entry{Key: wire.Key(e.lkey), Address: uint64(e.addr), Length: uint32(e.bytes_count), Skip: uint32(e.bytes_skip)}
		}
		r.layoutLength = 1 + len(entries) // The number of rounds takes the room of one.
		return setOnce(&r.change.Layout, mr.NewLayout(entries, uint32(rounds)), "layout")
	})
}

//export sv_mlx5_set_signature
func sv_mlx5_set_signature(c *C.struct_sv_qp, attr *C.struct_mlx5dv_sig_block_attr) C.int {
	return withKeyRequest(c, func(r *keyRequest) error {
		config, err := signatureConfig(attr)
		if err != nil {
			return err
		}
		return setOnce(&r.change.Signature, &config, "signature")
	})
}

// checkRoom refuses a request that would not fit a card's send queue (mlx5_send_wr_set_mkey_layout
// and umr_wqe_finalize in rdma-core).
func (r *keyRequest) checkRoom(inline int) error {
	const inlineHeader, entrySize = 4, 16
	room, needed := max((inline+inlineHeader)/entrySize, entriesPerBlock), r.layoutLength
	if r.change.Signature != nil {
		needed = roundUp(needed, entriesPerBlock) + signatureEntries
	}
	if needed > room {
		return errs.New(syscall.ENOMEM, "the key's layout and signature need a QP with max_inline_data of %d, not %d", needed*entrySize-inlineHeader, inline)
	}
	return nil
}

func (q *queuePair) postKeyRequest(wr *C.struct_ibv_send_wr, flags verbs.Flags) error {
	request := q.keyRequests[wr]
	delete(q.keyRequests, wr)
	if request == nil || request.settersToGo > 0 {
		return errs.Invalid("there are fewer setters than mlx5dv_wr_mkey_configure announced")
	}
	if err := request.checkRoom(int(q.c.cap.max_inline_data)); err != nil {
		return err
	}
	return q.qp.PostConfiguration(uint64(wr.wr_id), flags, &request.change)
}
