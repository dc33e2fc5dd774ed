package durablelog

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func TestServingAFileThatWasJustTruncatedFails(t *testing.T) {
	path := filepath.Join(local.DurableDir(t), "log")
	file := must.Get(OpenFile(path, 1<<20))
	defer file.Close()
	if err := errors.Join(os.Truncate(path, 0), file.Serve(t.Context(), nil)); !errors.Is(err, dma.ErrFault) {
		t.Fatalf("got %v", err)
	}
}
