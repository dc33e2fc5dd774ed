package caps

import (
	"syscall"

	"github.com/softverbs/softverbs/internal/errs"
)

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
