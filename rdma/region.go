package rdma

import (
	"fmt"

	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// PD is a protection domain: a key works only through a QP or SRQ of its own domain.
type PD struct {
	device *Device
	domain *mr.PD
}

// NewPD allocates a protection domain.
func (d *Device) NewPD() (*PD, error) {
	return create(d, d.newPD)
}

func (d *Device) newPD() (*PD, error) {
	domain, err := d.shard.NIC.Keys.NewPD()
	return &PD{d, domain}, err
}

// create runs a constructor with the device locked.
func create[T any](d *Device, constructor func() (*T, error)) (object *T, err error) {
	if err := d.do(func() error { object, err = constructor(); return err }); err != nil {
		return nil, err
	}
	return object, nil
}

// Device returns the domain's device.
func (pd *PD) Device() *Device { return pd.device }

// Close frees the domain.
func (pd *PD) Close() error { return pd.device.release(pd.domain.Free) }

// Buffer is local memory in a request: an entry of a scatter list.
type Buffer struct {
	Address uint64
	Length  int
	Key     uint32
}

// Slice returns the bytes from one offset up to another. Like slicing, it panics out of range.
func (b Buffer) Slice(from, to int) Buffer {
	if from < 0 || to < from || to > b.Length {
		panic(fmt.Sprintf("rdma: slice [%d:%d] of a buffer of %d bytes", from, to, b.Length))
	}
	return Buffer{b.Address + uint64(from), to - from, b.Key}
}

// Region is registered memory.
type Region struct {
	pd  *PD
	key *mr.MKey
	// Copies, so that making a request takes no lock.
	all    Buffer
	access Access
	onFree func()
}

// Register lets the device use memory, until the region is closed.
func (pd *PD) Register(memory []byte, access Access) (*Region, error) {
	return pd.register(regionSpec(memory, access))
}

// RegisterAt is Register with the address by which requests name the first byte.
func (pd *PD) RegisterAt(memory []byte, address uint64, access Access) (*Region, error) {
	spec := regionSpec(memory, access)
	spec.Start = address
	return pd.register(spec)
}

// RegisterAll covers all of the process's memory, now and later; [Region.Buffer] names part of it.
// With OnDemand this is an implicit on-demand region. Without, it is a DMA-style one, as kernel
// users have, which some devices restrict.
func (pd *PD) RegisterAll(access Access) (*Region, error) {
	return pd.register(mr.RegionSpec{Length: mr.WholeAddressSpace, Access: verbs.Access(access), DMAStyle: access&OnDemand == 0})
}

func regionSpec(memory []byte, access Access) mr.RegionSpec {
	address := dma.Address(onHeap(memory))
	return mr.RegionSpec{Address: address, Start: address, Length: uint64(len(memory)), Access: verbs.Access(access), Keep: memory}
}

// onHeap makes the compiler keep memory off the stack, where its address could change.
func onHeap(memory []byte) []byte {
	if escape.never {
		escape.memory = memory
	}
	return memory
}

var escape struct {
	never  bool
	memory []byte
}

func (pd *PD) register(spec mr.RegionSpec) (*Region, error) {
	return create(pd.device, func() (*Region, error) {
		key, err := pd.domain.Register(spec)
		if err != nil {
			return nil, err
		}
		r := &Region{pd: pd, key: key}
		r.refresh()
		return r, nil
	})
}

func (r *Region) refresh() {
	start, length := r.key.Range()
	r.all = Buffer{start, int(length), uint32(r.key.Value())}
	r.access = Access(r.key.Access())
}

// All returns the whole region, for a request.
func (r *Region) All() Buffer { return r.all }

// Slice returns the region's bytes from one offset up to another.
func (r *Region) Slice(from, to int) Buffer { return r.all.Slice(from, to) }

// Buffer names memory by its own address, which suits regions from Register and RegisterAll that
// are not ZeroBased. With RegisterAll, keep the memory alive until the request completes.
func (r *Region) Buffer(memory []byte) Buffer {
	return Buffer{dma.Address(onHeap(memory)), len(memory), r.all.Key}
}

// Access returns the flags that were granted.
func (r *Region) Access() Access { return r.access }

// Remote returns what a peer needs in order to use the region.
func (r *Region) Remote() Remote { return remoteOf(r.all, r.access) }

// Reregister gives the region another domain, memory and rights, and keeps its key. On an error it
// stays as it was. No other goroutine may use the region meanwhile.
func (r *Region) Reregister(pd *PD, memory []byte, access Access) error {
	spec := regionSpec(memory, access)
	return r.pd.device.do(func() error {
		if err := r.key.Reregister(pd.domain, spec); err != nil {
			return err
		}
		r.pd = pd
		r.refresh()
		return nil
	})
}

// Prefetch faults in part of an OnDemand region, to be read or also written.
func (pd *PD) Prefetch(b Buffer, write bool) error {
	return pd.device.do(func() error { return pd.domain.Prefetch(wire.Key(b.Key), b.Address, uint64(b.Length), write) })
}

// Close deregisters the region. The device doesn't touch its memory afterwards.
func (r *Region) Close() error { return r.pd.device.release(r.free) }

func (r *Region) free() error {
	err := r.key.Free()
	if err == nil && r.onFree != nil {
		r.onFree()
	}
	return err
}
