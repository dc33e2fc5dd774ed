package mr

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// NewWindow allocates a memory window, Window1 or Window2, which grants nothing until bound.
func (pd *PD) NewWindow(kind Kind) (*MKey, error) {
	switch c := pd.table.caps; {
	case !kind.isWindow():
		return nil, errs.Invalid("a memory window has type 1 or 2")
	case kind == Window1 && !c.Windows1, kind == Window2 && !c.Windows2:
		return nil, c.Missing(syscall.EOPNOTSUPP, fmt.Sprintf("type %d memory windows", kind))
	}
	key := &MKey{kind: kind}
	return key, pd.add(key)
}

// Binding is what a bind request asks for.
type Binding struct {
	// Key is the window's next value: its own index, with any tag.
	Key             wire.Key
	RegionKey       wire.Key
	Address, Length uint64
	Access          verbs.Access
}

// Bind executes a bind request that was posted on QP qp.
func (pd *PD) Bind(b Binding, qp wire.QPN) error {
	window, err := pd.Find(b.Key)
	switch {
	case err != nil:
		return err
	case !window.kind.isWindow():
		return fmt.Errorf("key %#x is not a memory window", b.Key)
	case window.kind == Window2 && window.valid:
		return fmt.Errorf("type 2 window %#x is still bound: invalidate it first", window.value)
	case window.kind == Window2 && b.Length == 0:
		return errors.New("a type 2 window can't be bound to nothing: invalidate it instead")
	case window.kind == Window1 && b.Access&verbs.ZeroBased != 0:
		return errors.New("a type 1 window can't be zero-based")
	case b.Length == 0:
		window.revoke()
		window.value = b.Key
		return nil
	}
	view, err := pd.Local(b.RegionKey, b.Address, b.Length, regionRightsFor(b.Access))
	if err != nil {
		return err
	}
	region := view.key
	if region.kind != Region || region.access&verbs.ZeroBased != 0 {
		return errors.New("a window binds only to an ordinary region that is not zero-based")
	}
	window.revoke()
	region.windows++
	window.value = b.Key
	window.valid = true
	window.qp = qp
	window.parent = region
	window.access = b.Access & verbs.Remote
	window.relaxed = region.relaxed
	window.store = region.store
	window.host = region.host + view.offset
	window.start = b.Address
	window.length = b.Length
	if b.Access&verbs.ZeroBased != 0 {
		window.start = 0
	}
	return nil
}

// regionRightsFor returns what a region needs in order to lend these rights to a window (IBA C10-73
// and C10-74). The flush rights describe the memory, so a window can't add them.
func regionRightsFor(window verbs.Access) verbs.Access {
	need := verbs.WindowBind | window&(verbs.FlushGlobal|verbs.FlushPersistent)
	if window&(verbs.RemoteWrite|verbs.RemoteAtomic) != 0 {
		need |= verbs.LocalWrite
	}
	return need
}
