package mr

import (
	"syscall"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Reserve returns writable memory of a region for the device to keep. Until release is called, the region
// can't be freed or registered again.
func (pd *PD) Reserve(lkey wire.Key, address, length uint64) (memory []byte, release func(), err error) {
	view, err := pd.Local(lkey, address, length, verbs.LocalWrite)
	if err != nil {
		return nil, nil, errs.Invalid("%v", err)
	}
	if view.key.kind != Region {
		return nil, nil, errs.Invalid("key %#x is not an ordinary region's", lkey)
	}
	view.key.reservations++
	return view.Bytes(), func() { view.key.reservations-- }, nil
}

var errReserved = errs.New(syscall.EBUSY, "the region holds an NVMe-oF staging buffer or a controller's queues")
