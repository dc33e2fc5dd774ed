package main

// #include "boundary.h"
import "C"

import (
	"errors"
	"sync"
	"syscall"

	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// explainer returns the function that prints causes, or nil without --explain.
var explainer = sync.OnceValue(func() func(error) { return settings.FromEnvironment().Explainer() })

// errno turns an entry point's error into its result, and explains it. It needs no lock.
func errno(err error) C.int {
	if err == nil {
		return 0
	}
	if checker != nil {
		checkFailure(err)
	}
	switch {
	case errors.Is(err, errUnacknowledged):
		return C.SV_UNACKNOWLEDGED
	case errors.Is(err, errClosed):
		return C.SV_CLOSED
	case errors.Is(err, errInherited):
		warnInherited()
	case errors.Is(err, errMustWait):
		return C.SV_MUST_WAIT
	case !isAnswer(err) && explainer() != nil:
		explainer()(err)
	}
	return C.int(errs.Errno(err))
}

var errEmptyGID = errs.New(syscall.ENODATA, "the entry of the GID table is empty")

// isAnswer reports whether an errno is an ordinary answer to a correct call, which needs no explaining.
func isAnswer(err error) bool {
	return errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EINPROGRESS) || errors.Is(err, syscall.EALREADY) || errors.Is(err, errEmptyGID)
}

// warned holds the causes that the user has been told, since programs retry.
var warned = map[string]bool{}

// warnOnce prints an error that only the user can put right, and passes it on.
func warnOnce(err error) error {
	const most = 16
	// With --explain, errno prints it.
	if err != nil && explainer() == nil && !warned[err.Error()] && len(warned) < most {
		warned[err.Error()] = true
		warn(err)
	}
	return err
}

func unsupported(what string) error { return errs.New(syscall.EOPNOTSUPP, "softverbs has no %s", what) }
