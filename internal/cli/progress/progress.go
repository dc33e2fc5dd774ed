// Package progress draws a progress bar for bytes, on terminals only.
package progress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// Bar counts the bytes that are written to it. Work that ends quickly draws nothing.
type Bar struct {
	// terminal is nil if nothing is to be drawn.
	terminal    *os.File
	label       string
	total, done int64
	start, next time.Time
	drawn       bool
}

const interval = 100 * time.Millisecond

// IsTerminal says whether w is a terminal.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}

// New starts a bar on w. A total of 0 means that it isn't known.
func New(w io.Writer, label string, total int64) *Bar {
	b := &Bar{label: label, total: total, start: time.Now(), next: time.Now().Add(2 * interval)}
	if IsTerminal(w) {
		b.terminal = w.(*os.File)
	}
	return b
}

func (b *Bar) Write(p []byte) (int, error) {
	b.done += int64(len(p))
	if b.terminal != nil && time.Now().After(b.next) {
		line := b.line(time.Since(b.start))
		if size, err := unix.IoctlGetWinsize(int(b.terminal.Fd()), unix.TIOCGWINSZ); err == nil && size.Col > 0 {
			line = line[:min(len(line), int(size.Col)-1)] // A wrapped line can't be redrawn.
		}
		_, _ = fmt.Fprintf(b.terminal, "\r%s\x1b[K", line)
		b.next = time.Now().Add(interval)
		b.drawn = true
	}
	return len(p), nil
}

func (b *Bar) line(elapsed time.Duration) string {
	const width = 24
	amount := humanize.IBytes(uint64(b.done))
	if b.total > 0 {
		filled := int(min(b.done, b.total) * width / b.total)
		amount = fmt.Sprintf("[%-*s] %s of %s", width, strings.Repeat("=", filled), amount, humanize.IBytes(uint64(b.total)))
	}
	return fmt.Sprintf("%s %s, %s", b.label, amount, Rate(b.done, elapsed))
}

// Clear wipes the bar.
func (b *Bar) Clear() {
	if b.drawn {
		_, _ = fmt.Fprint(b.terminal, "\r\x1b[K")
	}
}

// Rate writes a speed such as "310 MiB/s".
func Rate(bytes int64, took time.Duration) string {
	return humanize.IBytes(uint64(float64(bytes)/max(took, 1).Seconds())) + "/s"
}
