package durablelog

import (
	"fmt"
	"io"

	"github.com/softverbs/softverbs/internal/mr/dma"
)

// mapped reads a mapping whose file anyone may truncate, which would crash a plain read.
type mapped []byte

func (m mapped) ReadAt(p []byte, offset int64) (int, error) {
	rest := m[min(offset, int64(len(m))):]
	if err := dma.Copy(p, rest); err != nil {
		return 0, fmt.Errorf("read the log: %w", err)
	}
	if len(rest) < len(p) {
		return len(rest), io.EOF
	}
	return len(p), nil
}
