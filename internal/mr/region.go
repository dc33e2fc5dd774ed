package mr

import (
	"syscall"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Storage makes memory persistent.
type Storage interface {
	// Open returns the storage under memory, or says why there is none.
	Open(memory []byte) (Store, error)
}

// Store is the storage under one persistent region.
type Store interface {
	// Sync starts to write part of the region to storage. It calls done later, on any goroutine,
	// but never from within Sync.
	Sync(memory []byte, done func(error))
	Close()
}

// WholeAddressSpace, as the length of an on-demand region at address 0, makes it implicit.
const WholeAddressSpace = ^uint64(0)

// No process maps its first page or anything past 2^56, and Go can't recover from a fault in the
// former.
const (
	lowestAddress  = 4096
	highestAddress = 1 << 56
)

// RegionSpec describes a region to register.
type RegionSpec struct {
	// Address and Length give the memory. In Device, Address is an offset.
	Address, Length uint64
	// Start is the address by which requests name the first byte, unless Access has ZeroBased.
	Start  uint64
	Access verbs.Access
	// Keep is held for as long as the region exists.
	Keep any
	// DMAStyle asks for all of the process's memory, as a kernel user's DMA region is.
	DMAStyle bool
	Device   *DeviceMemory
}

// Register makes a region.
func (pd *PD) Register(spec RegionSpec) (*MKey, error) {
	key, err := pd.table.newRegion(spec)
	if err != nil {
		return nil, err
	}
	if err := pd.add(key); err != nil {
		key.revoke()
		return nil, err
	}
	key.claimRegion()
	return key, nil
}

// Spec returns the registration that would give this region again.
func (k *MKey) Spec() RegionSpec {
	if k.access&verbs.OnDemand != 0 && k.length == highestAddress-lowestAddress {
		return RegionSpec{Length: WholeAddressSpace, Access: k.access}
	}
	return RegionSpec{Address: k.host, Length: k.length, Start: k.start, Access: k.access, Keep: k.keep}
}

// Reregister changes a region's domain, memory or rights and keeps its key. On an error the
// region stays as it was.
func (k *MKey) Reregister(pd *PD, spec RegionSpec) error {
	t := k.pd.table
	switch {
	case !t.caps.Reregister:
		return t.caps.Missing(syscall.EOPNOTSUPP, "re-registration")
	case k.freed || k.kind != Region || k.dmaStyle || k.device != nil:
		return errs.Invalid("only an open region of ordinary memory can be re-registered")
	case pd.table != t:
		return errs.Invalid("the protection domain belongs to another device")
	case k.reservations > 0:
		return errReserved
	case k.windows > 0:
		return errs.New(syscall.EBUSY, "the region still has memory windows bound to it (%d)", k.windows)
	}
	next, err := t.newRegion(spec)
	if err != nil {
		return err
	}
	if err := pd.Hold(UserKey); err != nil {
		next.revoke()
		return err
	}
	k.notifyDeregistering()
	k.revoke()
	k.releaseClaims()
	k.pd.Release(UserKey)
	next.pd = pd
	next.number = k.number
	next.value = k.value
	*k = *next
	k.claimRegion()
	k.notifyRegistered()
	return nil
}

func (t *Table) newRegion(spec RegionSpec) (*MKey, error) {
	access, err := t.caps.CheckRegion(spec.Access, spec.DMAStyle)
	if err != nil {
		return nil, err
	}
	key := &MKey{
		kind: Region, valid: true, access: access, relaxed: access&verbs.RelaxedOrdering != 0,
		start: spec.Start, length: spec.Length, host: spec.Address, keep: spec.Keep, dmaStyle: spec.DMAStyle,
	}
	if access&verbs.ZeroBased != 0 {
		key.start = 0
	}
	implicit := access&verbs.OnDemand != 0 && spec.Address == 0 && spec.Length == WholeAddressSpace
	switch {
	case implicit && !t.caps.ImplicitOnDemand:
		return nil, t.caps.Missing(syscall.EOPNOTSUPP, "implicit on-demand paging")
	case implicit || spec.DMAStyle:
		err = key.coverEverything(spec)
	case spec.Device != nil:
		err = spec.Device.cover(t, key, spec)
	default:
		err = t.coverMemory(key, spec)
	}
	return key, err
}

func (k *MKey) coverEverything(spec RegionSpec) error {
	if k.access&(verbs.ZeroBased|verbs.FlushPersistent) != 0 || spec.Start != 0 {
		return errs.Invalid("a region over all memory can't be persistent, zero-based or at a chosen address")
	}
	k.host = lowestAddress
	k.start = lowestAddress
	k.length = highestAddress - lowestAddress
	return nil
}

func (t *Table) coverMemory(key *MKey, spec RegionSpec) (err error) {
	switch {
	case spec.Length == 0 && (pagesTouched(spec.Address, 0) == 0 || key.access&verbs.FlushPersistent != 0):
		// Linux's ib_umem_get refuses a range that touches no page.
		return errs.Invalid("an empty region can't start at a page boundary, or be persistent")
	case spec.Address+spec.Length < spec.Address || spec.Length > 0 && key.start+spec.Length-1 < key.start:
		return errs.Invalid("a region of %d bytes wraps around the end of the address space", spec.Length)
	case spec.Address < lowestAddress || spec.Address+spec.Length > highestAddress:
		return errs.New(syscall.EFAULT, "no memory can be mapped at %#x", spec.Address)
	}
	memory := dma.At(spec.Address, max(spec.Length, 1))
	if key.access&verbs.OnDemand == 0 {
		if err := checkMapped(memory, key.access&(verbs.LocalWrite|verbs.WindowBind) != 0); err != nil {
			return err
		}
	}
	if key.access&verbs.FlushPersistent != 0 {
		key.store, err = t.storage.Open(memory)
	}
	if err != nil || !t.caps.Behavior.CountMemlock || key.access&verbs.OnDemand != 0 {
		return err
	}
	pages := pagesTouched(spec.Address, spec.Length)
	if err := countLocked(pages); err != nil {
		key.revoke()
		return err
	}
	key.locked = pages
	return nil
}

// Prefetch faults in part of an on-demand region.
func (pd *PD) Prefetch(lkey wire.Key, address, length uint64, write bool) error {
	if !pd.table.caps.OnDemand {
		return pd.table.caps.Missing(syscall.EOPNOTSUPP, "on-demand paging")
	}
	key, err := pd.Find(lkey)
	switch {
	case err != nil || key.value != lkey:
		return errs.New(syscall.ENOENT, "the protection domain has no key %#x", lkey)
	case key.access&verbs.OnDemand == 0:
		return errs.Invalid("key %#x is not an on-demand region", lkey)
	case write && key.access&verbs.LocalWrite == 0:
		return errs.New(syscall.EPERM, "key %#x lacks LocalWrite", lkey)
	}
	view, err := key.view(address, length)
	if err != nil {
		return errs.New(syscall.EFAULT, "%v", err)
	}
	return populate(view.Bytes(), write)
}
