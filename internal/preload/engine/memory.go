package main

// #include "boundary.h"
import "C"

import (
	"syscall"
	"unsafe"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// keyed is an object that has a key.
type keyed struct {
	object
	key *mr.MKey
}

func (k *keyed) release() error { return k.key.Free() }

type (
	region struct{ keyed }
	window struct{ keyed }
)

func (d *domain) register(result **C.struct_ibv_mr, addr unsafe.Pointer, spec mr.RegionSpec) error {
	key, err := d.keys.Register(spec)
	if err != nil {
		return err
	}
	*result = register[C.struct_ibv_mr](&region{keyed{d.child(), key}})
	**result = C.struct_ibv_mr{
		context: d.context.c, pd: d.c(), addr: addr, length: C.size_t(spec.Length),
		handle: newHandle(), lkey: C.uint32_t(key.Value()), rkey: C.uint32_t(key.Value()),
	}
	return nil
}

//export sv_ibv_reg_mr_iova2
func sv_ibv_reg_mr_iova2(result **C.struct_ibv_mr, pd *C.struct_ibv_pd, addr unsafe.Pointer, length C.size_t, iova C.uint64_t, access C.uint) C.int {
	return with(pd, func(d *domain) error {
		return d.register(result, addr, mr.RegionSpec{
			Address: uint64(uintptr(addr)), Length: uint64(length), Start: uint64(iova), Access: verbs.Access(access),
		})
	})
}

//export sv_ibv_dereg_mr
func sv_ibv_dereg_mr(c *C.struct_ibv_mr) C.int { return destroyEntry[*region](c) }

//export sv_rereg_mr
func sv_rereg_mr(c *C.struct_ibv_mr, flags C.int, pd *C.struct_ibv_pd, addr unsafe.Pointer, length C.size_t, access C.int) C.int {
	return with(c, func(r *region) (err error) {
		d, spec, changed := r.pd, r.key.Spec(), *c
		if flags&C.IBV_REREG_MR_CHANGE_PD != 0 {
			if d, err = findOn[*domain](r.dev(), pd); err != nil {
				return err
			}
			changed.pd = pd
			changed.context = pd.context
		}
		if flags&C.IBV_REREG_MR_CHANGE_TRANSLATION != 0 {
			spec.Address = uint64(uintptr(addr))
			spec.Start = uint64(uintptr(addr))
			spec.Length = uint64(length)
			changed.addr = addr
			changed.length = length
		}
		if flags&C.IBV_REREG_MR_CHANGE_ACCESS != 0 {
			spec.Access = verbs.Access(access)
		}
		if err := r.key.Reregister(d.keys, spec); err != nil {
			return err
		}
		r.pd = d
		r.context = d.context
		*c = changed
		return nil
	})
}

//export sv_advise_mr
func sv_advise_mr(pd *C.struct_ibv_pd, advice, flags C.uint32_t, list *C.struct_ibv_sge, count C.uint32_t) C.int {
	return with(pd, func(d *domain) error {
		switch {
		case advice > C.IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT:
			return unsupported("such advice")
		case flags&^C.IBV_ADVISE_MR_FLAG_FLUSH != 0 || list == nil || count == 0:
			return errs.Invalid("advice needs a scatter list, and takes no flag but FLUSH")
		}
		for _, sge := range unsafe.Slice(as[transport.SGE](list), count) {
			length := uint64(sge.Length)
			if advice == C.IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT {
				length = 0 // pages that are present need nothing more, so only the key is checked
			}
			if err := d.keys.Prefetch(sge.Key, sge.Address, length, advice == C.IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE); err != nil {
				return err
			}
		}
		return nil
	})
}

var windowKinds = map[C.int]mr.Kind{C.IBV_MW_TYPE_1: mr.Window1, C.IBV_MW_TYPE_2: mr.Window2}

//export sv_alloc_mw
func sv_alloc_mw(result **C.struct_ibv_mw, pd *C.struct_ibv_pd, kind C.int) C.int {
	return with(pd, func(d *domain) error {
		if err := d.spread.PinToShard(); err != nil {
			return err
		}
		key, err := d.keys.NewWindow(windowKinds[kind])
		if err != nil {
			return err
		}
		*result = register[C.struct_ibv_mw](&window{keyed{d.child(), key}})
		**result = C.struct_ibv_mw{context: pd.context, pd: pd, rkey: C.uint32_t(key.Value()), handle: newHandle(), _type: kind}
		return nil
	})
}

// retag gives a key another low byte.
func retag(key, tag C.uint32_t) C.uint32_t { return C.uint32_t(wire.Key(key).WithTag(uint8(tag))) }

//export sv_bind_mw
func sv_bind_mw(qp *C.struct_ibv_qp, mw *C.struct_ibv_mw, bind *C.struct_ibv_mw_bind) C.int {
	return with(qp, func(q *queuePair) error {
		request := transport.WorkRequest{ID: uint64(bind.wr_id), Op: verbs.OpBind, Flags: verbs.Flags(bind.send_flags)}
		next := retag(mw.rkey, mw.rkey+1)
		describeBind(&request, next, &bind.bind_info)
		if request.Access&verbs.ZeroBased != 0 {
			return errs.Invalid("a type 1 window can't be zero-based")
		}
		if err := q.qp.Post(&request, nil); err != nil {
			return err
		}
		mw.rkey = next
		return nil
	})
}

func describeBind(request *transport.WorkRequest, key C.uint32_t, info *C.struct_ibv_mw_bind_info) {
	request.NewKey = wire.Key(key)
	request.Access = verbs.Access(info.mw_access_flags)
	request.Address = uint64(info.addr)
	request.Length = uint64(info.length)
	if info.mr != nil {
		request.Key = wire.Key(info.mr.lkey)
	}
}

//export sv_dealloc_mw
func sv_dealloc_mw(c *C.struct_ibv_mw) C.int { return destroyEntry[*window](c) }

type deviceMemory struct {
	object
	bytes *mr.DeviceMemory
}

func (m *deviceMemory) release() error { return m.bytes.Free() }

//export sv_alloc_dm
func sv_alloc_dm(result **C.struct_ibv_dm, c *C.struct_ibv_context, attr *C.struct_ibv_alloc_dm_attr) C.int {
	return withContext(c, func(context *verbsContext) error {
		if attr.comp_mask != 0 {
			return errs.Invalid("unknown device memory attributes %#x", attr.comp_mask)
		}
		bytes, err := context.dev.nic.Keys.NewDeviceMemory(uint64(attr.length))
		if err != nil {
			return err
		}
		*result = register[C.struct_ibv_dm](&deviceMemory{object{context: context}, bytes})
		**result = C.struct_ibv_dm{context: c, comp_mask: C.IBV_DM_MASK_HANDLE, handle: newHandle()}
		return nil
	})
}

//export sv_free_dm
func sv_free_dm(c *C.struct_ibv_dm) C.int { return destroyEntry[*deviceMemory](c) }

// programBytes returns the program's memory, for package dma to touch.
func programBytes(start unsafe.Pointer, length C.size_t) ([]byte, error) {
	const firstPage, addressSpace = 4096, 1 << 56
	address := uint64(uintptr(start))
	if length > 0 && (address < firstPage || address >= addressSpace || length >= addressSpace) {
		return nil, errs.New(syscall.EFAULT, "no %d bytes can be mapped at %#x", length, address)
	}
	return dma.At(address, uint64(length)), nil
}

func copyDeviceMemory(c *C.struct_ibv_dm, offset C.uint64_t, host unsafe.Pointer, length C.size_t, move func(*mr.DeviceMemory, []byte, uint64) error) C.int {
	return with(c, func(m *deviceMemory) error {
		bytes, err := programBytes(host, length)
		if err != nil {
			return err
		}
		return move(m.bytes, bytes, uint64(offset))
	})
}

//export sv_copy_to_dm
func sv_copy_to_dm(c *C.struct_ibv_dm, offset C.uint64_t, host unsafe.Pointer, length C.size_t) C.int {
	return copyDeviceMemory(c, offset, host, length, (*mr.DeviceMemory).Write)
}

//export sv_copy_from_dm
func sv_copy_from_dm(host unsafe.Pointer, c *C.struct_ibv_dm, offset C.uint64_t, length C.size_t) C.int {
	return copyDeviceMemory(c, offset, host, length, (*mr.DeviceMemory).Read)
}

//export sv_reg_dm_mr
func sv_reg_dm_mr(result **C.struct_ibv_mr, pd *C.struct_ibv_pd, dm *C.struct_ibv_dm, offset C.uint64_t, length C.size_t, access C.uint) C.int {
	return with(pd, func(d *domain) error {
		m, err := findOn[*deviceMemory](d.dev(), dm)
		if err != nil {
			return err
		}
		return d.register(result, nil, mr.RegionSpec{Address: uint64(offset), Length: uint64(length), Access: verbs.Access(access), Device: m.bytes})
	})
}
