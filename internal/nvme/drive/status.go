package drive

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/internal/nvme"
)

// StatusOf returns the status with which to complete a command that returned err.
func StatusOf(err error) nvme.Status {
	if err == nil {
		return nvme.Success
	}
	if status, ok := errors.AsType[nvme.Status](err); ok {
		return status | nvme.DoNotRetry
	}
	if errors.Is(err, dma.ErrFault) {
		return nvme.DataTransferError | nvme.DoNotRetry
	}
	return nvme.InternalError | nvme.DoNotRetry
}

// storageError gives an error from the Storage a status: the one passed, unless another fits better.
func storageError(err error, status nvme.Status) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EFAULT):
		status = nvme.DataTransferError
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		status = nvme.CapacityExceeded
	}
	return fmt.Errorf("%w: %w", status, err)
}

var tagStatuses = [...]nvme.Status{t10dif.BadGuard: nvme.GuardCheck, t10dif.BadApp: nvme.AppCheck, t10dif.BadRef: nvme.RefCheck}

// tagError reports a bad block of a command that starts at lba, by its address in the namespace.
func tagError(bad t10dif.Error, lba uint64) error {
	bad.Block += int64(lba)
	return fmt.Errorf("%w: %w", tagStatuses[bad.Kind], bad)
}
