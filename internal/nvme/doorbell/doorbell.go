// Package doorbell lets a store to ordinary memory wake whoever watches it, as a store to a
// device's register would. Both parties open the Bell of the same address, in either order, and
// the writer rings it after each store. It knows nothing of what the memory means.
package doorbell

import (
	"sync"
	"sync/atomic"
)

// Bell is the signal of one address in this process.
type Bell struct {
	address uint64
	// opens is guarded by the registry's lock.
	opens    int
	listener atomic.Pointer[func()]
	broken   atomic.Bool
	device   atomic.Pointer[any]
}

// registry holds the open bells. Its lock guards the map and each Bell.opens.
var registry = struct {
	sync.Mutex
	bells map[uint64]*Bell
}{bells: map[uint64]*Bell{}}

// Open returns the address's Bell. Each Open needs one Close.
func Open(address uint64) *Bell {
	registry.Lock()
	defer registry.Unlock()
	bell := registry.bells[address]
	if bell == nil {
		bell = &Bell{address: address}
		registry.bells[address] = bell
	}
	bell.opens++
	return bell
}

// Close undoes one Open.
func (b *Bell) Close() {
	registry.Lock()
	defer registry.Unlock()
	b.opens--
	if b.opens == 0 {
		delete(registry.bells, b.address)
	}
}

// Listen makes Ring call listener. It reports false if the bell has one already.
func (b *Bell) Listen(listener func()) bool { return b.listener.CompareAndSwap(nil, &listener) }

// Unlisten removes the listener. A Ring that has begun may still call it.
func (b *Bell) Unlisten() { b.listener.Store(nil) }

// Ring calls the listener, if there is one, on the caller's goroutine.
func (b *Bell) Ring() {
	if listener := b.listener.Load(); listener != nil {
		(*listener)()
	}
}

// SetBroken says whether the device behind the bell has failed, which a bus would report.
func (b *Bell) SetBroken(broken bool) { b.broken.Store(broken) }

// Broken returns what SetBroken last said.
func (b *Bell) Broken() bool { return b.broken.Load() }

// SetDevice names what is behind the bell, for a writer that knows a shorter way to it. It may be nil.
func (b *Bell) SetDevice(device any) { b.device.Store(&device) }

// Device returns what SetDevice last named, or nil.
func (b *Bell) Device() any {
	if device := b.device.Load(); device != nil {
		return *device
	}
	return nil
}
