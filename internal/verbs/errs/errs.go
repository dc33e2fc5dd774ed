// Package errs makes errors that read as a cause and match an errno, as verbs callers expect.
package errs

import (
	"errors"
	"fmt"
	"syscall"
)

type errnoError struct {
	errno syscall.Errno
	cause string
}

func (e *errnoError) Error() string { return e.cause }
func (e *errnoError) Unwrap() error { return e.errno }

// New returns an error with the formatted text that matches errno under errors.Is.
func New(errno syscall.Errno, format string, args ...any) error {
	return &errnoError{errno, fmt.Sprintf(format, args...)}
}

// Invalid is New with EINVAL.
func Invalid(format string, args ...any) error { return New(syscall.EINVAL, format, args...) }

// Errno returns the errno that err matches: 0 for nil, and EIO when it matches none.
func Errno(err error) syscall.Errno {
	if err == nil {
		return 0
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return syscall.EIO
}
