package nvmftool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/softverbs/softverbs/nvmf"
)

const copyStep = 4 << 20

// ToEnd, as a length, means up to the end of the namespace.
const ToEnd = -1

func errPastEnd(offset, size int64) error {
	return fmt.Errorf("offset %d is past the end of the namespace's %d bytes", offset, size)
}

// CopyOut writes part of a namespace to a stream.
func CopyOut(ctx context.Context, to io.Writer, from *nvmf.Namespace, offset, length int64) error {
	size := from.Info().Size()
	switch {
	case offset > size:
		return errPastEnd(offset, size)
	case length == ToEnd:
		length = size - offset
	case length > size-offset:
		return fmt.Errorf("%d bytes at offset %d go past the end of the namespace's %d", length, offset, size)
	}
	buffer := make([]byte, min(length, copyStep))
	for end := offset + length; offset < end && ctx.Err() == nil; offset += copyStep {
		count, err := from.ReadAt(buffer[:min(end-offset, copyStep)], offset)
		if _, writeErr := to.Write(buffer[:count]); err != nil || writeErr != nil {
			return errors.Join(err, writeErr)
		}
	}
	return context.Cause(ctx)
}

// CopyIn writes a file or a pipe to a namespace, and flushes. If a file doesn't fit, it writes none
// of it.
func CopyIn(ctx context.Context, to *nvmf.Namespace, from *os.File, offset int64) (written int64, err error) {
	size := to.Info().Size()
	if offset > size {
		return 0, errPastEnd(offset, size)
	}
	if stat, err := from.Stat(); err == nil && stat.Mode().IsRegular() && stat.Size() > size-offset {
		return 0, fmt.Errorf("the %d bytes of %s at offset %d don't fit in the namespace's %d", stat.Size(), from.Name(), offset, size)
	}
	buffer := make([]byte, copyStep)
	for ctx.Err() == nil {
		count, readErr := io.ReadFull(from, buffer)
		count, err := to.WriteAt(buffer[:count], offset+written)
		written += int64(count)
		switch {
		case err != nil:
			return written, fmt.Errorf("after %d bytes: %w", written, err)
		case errors.Is(readErr, io.EOF), errors.Is(readErr, io.ErrUnexpectedEOF):
			return written, to.Sync()
		case readErr != nil:
			return written, readErr
		}
	}
	return written, context.Cause(ctx)
}
