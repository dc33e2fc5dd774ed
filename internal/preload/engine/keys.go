package main

// #include "boundary.h"
// #include "softverbs.h"
import "C"

import (
	"errors"
	"math"
	"unsafe"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// fastKey is a softverbs_key.
type fastKey struct{ keyed }

// ordering keeps a value that is too large unknown.
func ordering(value C.uint32_t) mr.Ordering { return mr.Ordering(min(value, math.MaxUint8)) }

//export sv_softverbs_alloc_key
func sv_softverbs_alloc_key(result **C.struct_softverbs_key, pd *C.struct_ibv_pd, attr *C.struct_softverbs_key_attr) C.int {
	return with(pd, func(d *domain) error {
		if attr == nil || attr.flags&^C.SOFTVERBS_KEY_SIGNATURE != 0 {
			return errs.Invalid("a key needs attributes, with no unknown flag")
		}
		kind := mr.Fast
		if attr.flags&C.SOFTVERBS_KEY_SIGNATURE != 0 {
			kind = mr.Signature
		}
		if err := d.spread.PinToShard(); err != nil {
			return err
		}
		key, err := d.keys.NewFastKey(kind, int(attr.max_pages), ordering(attr.ordering))
		if err != nil {
			return err
		}
		*result = register[C.struct_softverbs_key](&fastKey{keyed{d.child(), key}})
		**result = C.struct_softverbs_key{pd: pd, key: C.uint32_t(key.Value())}
		return nil
	})
}

//export sv_softverbs_free_key
func sv_softverbs_free_key(c *C.struct_softverbs_key) C.int { return destroyEntry[*fastKey](c) }

func programBuffers(list *C.struct_iovec, count C.size_t) ([][]byte, error) {
	if list == nil && count > 0 || count > math.MaxInt32 {
		return nil, errs.Invalid("there is no list of %d buffers", count)
	}
	buffers := make([][]byte, count)
	for i, entry := range unsafe.Slice(list, count) {
		var err error
		if buffers[i], err = programBytes(entry.iov_base, entry.iov_len); err != nil {
			return nil, err
		}
	}
	return buffers, nil
}

// staged shows the program what a successful mapping covers.
func (k *fastKey) staged(err error) error {
	if err == nil {
		c := (*C.struct_softverbs_key)(k.memory)
		start, length := k.key.StagedRange()
		c.iova = C.uint64_t(start)
		c.length = C.uint64_t(length)
	}
	return err
}

//export sv_softverbs_map_key
func sv_softverbs_map_key(c *C.struct_softverbs_key, iova C.uint64_t, data *C.struct_iovec, count C.size_t) C.int {
	return with(c, func(k *fastKey) error {
		buffers, err := programBuffers(data, count)
		if err != nil {
			return err
		}
		return k.staged(k.key.Map(uint64(iova), buffers))
	})
}

func protection(p *C.struct_softverbs_protection) *t10dif.Domain {
	if p == nil {
		return nil
	}
	return &t10dif.Domain{
		Type: t10dif.Type(p._type), Guard: t10dif.Guard(p.guard),
		AppTag: uint16(p.app_tag), AppIgnore: uint16(p.app_ignore), RefTag: uint32(p.ref_tag),
	}
}

//export sv_softverbs_map_signature
func sv_softverbs_map_signature(c *C.struct_softverbs_key, iova C.uint64_t, s *C.struct_softverbs_signature,
	data *C.struct_iovec, count C.size_t, tags *C.struct_iovec, tagCount C.size_t,
) C.int {
	return with(c, func(k *fastKey) error {
		if s == nil {
			return errNull
		}
		dataBuffers, dataErr := programBuffers(data, count)
		tagBuffers, tagErr := programBuffers(tags, tagCount)
		if err := errors.Join(dataErr, tagErr); err != nil {
			return err
		}
		config := t10dif.Config{
			BlockSize: int(s.block_size), Memory: protection(s.memory), Wire: protection(s.wire),
			Check: t10dif.Mask(s.check), Separate: tagCount > 0,
		}
		return k.staged(k.key.MapSignature(uint64(iova), config, dataBuffers, tagBuffers))
	})
}

//export sv_softverbs_post_register
func sv_softverbs_post_register(qp *C.struct_ibv_qp, wr *C.struct_softverbs_register_wr) C.int {
	return with(qp, func(q *queuePair) error {
		if wr == nil {
			return errNull
		}
		if _, err := findOn[*fastKey](q.dev(), wr.key); err != nil {
			return err
		}
		next := retag(wr.key.key, wr.key.key+1)
		err := q.qp.Post(&transport.WorkRequest{
			ID: uint64(wr.wr_id), Op: verbs.OpRegister, Flags: verbs.Flags(wr.send_flags),
			NewKey: wire.Key(next), Access: verbs.Access(wr.access), Ordering: ordering(wr.ordering),
		}, nil)
		if err == nil {
			wr.key.key = next
		}
		return err
	})
}

//export sv_softverbs_query_ordering
func sv_softverbs_query_ordering(c *C.struct_softverbs_key, result *C.uint32_t) C.int {
	return with(c, func(k *fastKey) error {
		if result == nil {
			return errNull
		}
		*result = C.SOFTVERBS_ORDERING_STRICT
		if k.key.Relaxed() {
			*result = C.SOFTVERBS_ORDERING_RELAXED
		}
		return nil
	})
}

var tagFields = [...]C.uint32_t{t10dif.BadGuard: C.SOFTVERBS_FIELD_GUARD, t10dif.BadApp: C.SOFTVERBS_FIELD_APP, t10dif.BadRef: C.SOFTVERBS_FIELD_REF}

//export sv_softverbs_check_signature
func sv_softverbs_check_signature(c *C.struct_softverbs_key, result *C.struct_softverbs_signature_error) C.int {
	return with(c, func(k *fastKey) error {
		if result == nil || k.key.Kind() != mr.Signature {
			return errs.Invalid("checking needs a signature key and a place for the result")
		}
		*result = C.struct_softverbs_signature_error{}
		if bad := k.key.TakeSignatureError(); bad != nil {
			*result = C.struct_softverbs_signature_error{
				field: tagFields[bad.Kind], expected: C.uint32_t(bad.Expected), actual: C.uint32_t(bad.Actual),
				block: C.uint64_t(bad.Block), offset: C.uint64_t(bad.Offset),
			}
		}
		return nil
	})
}
