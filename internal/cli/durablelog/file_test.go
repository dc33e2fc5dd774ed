package durablelog

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

// serveFile serves a new log until the test ends, and returns a function that dials a writer.
func serveFile(t *testing.T, path string, size int64) (dialWriter func() (*Writer, error)) {
	file := must.Get(OpenFile(path, size))
	device := must.Get(rdma.Open(rdma.Options{UDPPort: local.UDPPort(t)}))
	listener := must.Get(device.Listen(7471))
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- file.Serve(ctx, listener) }()
	t.Cleanup(func() {
		stop()
		must.Do(errors.Join(<-served, device.Close(), file.Close()))
	})
	return func() (*Writer, error) { return DialWriter(t.Context(), device, "127.0.0.1:7471") }
}

func TestNoAppendIsDurableOnceTheFileIsLost(t *testing.T) {
	const size = 1 << 20
	for name, c := range map[string]struct {
		change func(path string) error
		cause  string
	}{
		"cut in the tail's page": {func(path string) error { return os.Truncate(path, 5000) }, "truncated"},
		"cut by a byte":          {func(path string) error { return os.Truncate(path, size-1) }, "truncated"},
		"cut and regrown":        {func(path string) error { return errors.Join(os.Truncate(path, 4096), os.Truncate(path, size)) }, "truncated"},
		"deleted":                {os.Remove, "deleted or replaced"},
		"replaced":               {func(path string) error { return errors.Join(os.Rename(path, path+".old"), create(path, size)) }, "deleted or replaced"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(local.DurableDir(t), "log")
			dialWriter := serveFile(t, path, size)
			writer := must.Get(dialWriter())
			must.Get(writer.Append(t.Context(), strings.NewReader("first")))
			must.Do(c.change(path))
			if _, err := writer.Append(t.Context(), strings.NewReader(strings.Repeat("x", 2000))); err == nil {
				t.Error("the append was called durable")
			}
			must.Do(writer.Close())
			if _, err := dialWriter(); err == nil || !strings.Contains(err.Error(), c.cause) {
				t.Errorf("the next writer got %v, want %q", err, c.cause)
			}
		})
	}
}
