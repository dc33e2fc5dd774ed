// Package progress gives the commands one style of progress bar for bytes, on terminals only.
package progress

import (
	"cmp"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// Bar counts the bytes that are written to it.
type Bar struct{ bar *progressbar.ProgressBar }

// IsTerminal says whether w is a terminal.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// New starts a bar on w. A total of 0 means that it isn't known.
func New(w io.Writer, label string, total int64) Bar {
	const unknown = -1
	return Bar{progressbar.NewOptions64(cmp.Or(total, unknown),
		progressbar.OptionSetWriter(w), progressbar.OptionSetVisibility(IsTerminal(w)), progressbar.OptionSetDescription(label),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(16), progressbar.OptionSetPredictTime(false), progressbar.OptionClearOnFinish(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0))}
}

// Write never fails, since a bar that can't be drawn must not stop the work.
func (b Bar) Write(p []byte) (int, error) {
	_ = b.bar.Add(len(p))
	return len(p), nil
}

// Clear wipes the bar.
func (b Bar) Clear() { _ = b.bar.Clear() }

// Rate writes a speed such as "310 MiB/s".
func Rate(bytes int64, took time.Duration) string {
	return humanize.IBytes(uint64(float64(bytes)/max(took, 1).Seconds())) + "/s"
}
