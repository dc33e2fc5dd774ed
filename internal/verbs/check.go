package verbs

import (
	"syscall"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Missing returns an error that matches errno and names the capability and the profile.
func (c *Caps) Missing(errno syscall.Errno, capability string) error {
	return errs.New(errno, "device profile %q lacks %s", c.Profile, capability)
}

// CheckRegion checks a registration's flags in Linux's order, the verbs core first and then the
// driver. It returns them without the optional flags that the device lacks.
func (c *Caps) CheckRegion(access Access, dmaStyle bool) (granted Access, err error) {
	switch writes := access & (RemoteWrite | RemoteAtomic); {
	case writes != 0 && access&LocalWrite == 0:
		return 0, errs.Invalid("%v needs LocalWrite too", writes)
	case access&^Known != 0:
		return 0, errs.Invalid("unknown access flags %#x", uint32(access&^Known))
	case access&OnDemand != 0 && !c.OnDemand:
		return 0, c.Missing(syscall.EOPNOTSUPP, "on-demand paging (OnDemand)")
	case access&FlushGlobal != 0 && !c.FlushGlobal:
		return 0, c.Missing(syscall.EOPNOTSUPP, "FLUSH to global visibility (FlushGlobal)")
	case access&FlushPersistent != 0 && !c.FlushPersistent:
		return 0, c.Missing(syscall.EOPNOTSUPP, "FLUSH to persistence (FlushPersistent)")
	}
	taken, kind := c.UserAccess, "user"
	if dmaStyle {
		taken = c.DMAAccess
		kind = "DMA-style"
	}
	if !c.Atomics {
		taken &^= RemoteAtomic
	}
	if !c.RelaxedWrite && !c.RelaxedRead {
		taken &^= RelaxedOrdering
	}
	if refused := access &^ Optional &^ taken; refused != 0 {
		errno := syscall.EINVAL
		if c.AccessUnsupported {
			errno = syscall.EOPNOTSUPP
		}
		return 0, c.Missing(errno, refused.String()+" on "+kind+" regions")
	}
	return access & taken, nil
}

// CanChangeRelaxed reports whether a fast registration may change a key's relaxed ordering: the
// device must be able to in each direction in which it has relaxed ordering.
func (c *Caps) CanChangeRelaxed() bool {
	return (!c.RelaxedWrite || c.ChangeRelaxedWrite) && (!c.RelaxedRead || c.ChangeRelaxedRead)
}

// Exhausted is the error for one object more than the device holds.
func (c *Caps) Exhausted(objects string, limit int) error {
	return errs.New(syscall.ENOMEM, "profile %s allows at most %d %s", c.Profile, limit, objects)
}

// CheckSize refuses a size that is negative or above the device's limit.
func (c *Caps) CheckSize(what string, size, limit int) error {
	if size < 0 || size > limit {
		return errs.Invalid("%s is %d, but profile %s allows 0 to %d", what, size, c.Profile, limit)
	}
	return nil
}

// OversizeErrno is the error for a send request with too many scatter entries or too much inline data.
func (c *Caps) OversizeErrno() syscall.Errno {
	if c.Behavior.OversizeIsENOMEM {
		return syscall.ENOMEM
	}
	return syscall.EINVAL
}

// HasXRC says whether the device has XRC, which is built on SRQs. Turning those off is enough, so that
// a profile that was written before there was XRC stays valid.
func (c *Caps) HasXRC() bool { return c.XRC && c.SRQ }
