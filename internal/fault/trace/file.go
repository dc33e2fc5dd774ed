package trace

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// event is one element of the JSON array. The format's keys are not ours to promise, so MarshalJSON
// names them, and no tags do.
type event struct {
	name, category, phase string
	// time is in nanoseconds on the monotonic clock, which containers share.
	time     int64
	pid, tid int
	// span ties the two ends of an asynchronous span together.
	span uint64
	// arrow, if not 0, names an arrow that ends at this event, or starts there, or both.
	arrow            uint64
	arrives, departs bool
	args             map[string]any
}

// The phases.
const (
	phaseMetadata = "M"
	phaseSlice    = "X"
	phaseBegin    = "b"
	phaseEnd      = "e"
)

func (e *event) MarshalJSON() ([]byte, error) {
	microseconds := json.Number(fmt.Sprintf("%d.%03d", e.time/1000, e.time%1000))
	fields := map[string]any{"name": e.name, "ph": e.phase, "ts": microseconds, "pid": e.pid, "tid": e.tid}
	switch e.phase {
	case phaseSlice:
		fields["dur"] = 0
	case phaseBegin, phaseEnd:
		fields["id2"] = map[string]string{"local": fmt.Sprintf("%#x", e.span)}
	}
	if e.category != "" {
		fields["cat"] = e.category
	}
	if e.arrow != 0 {
		fields["bind_id"] = fmt.Sprintf("%#x", e.arrow)
		fields["flow_in"] = e.arrives
		fields["flow_out"] = e.departs
	}
	if e.args != nil {
		fields["args"] = e.args
	}
	return json.Marshal(fields)
}

// shorten halves the event's texts.
func (e *event) shorten() {
	half := func(text string) string {
		const short = 24
		if len(text) <= short {
			return text
		}
		return strings.ToValidUTF8(text[:len(text)/2], "") + "..."
	}
	e.name = half(e.name)
	for key, value := range e.args {
		if text, isText := value.(string); isText {
			e.args[key] = half(text)
		}
	}
}

// A file is a JSON array without its closing bracket, which the format allows, and which all processes
// append to. Linux cuts a killed process's write short only at a page boundary. So every write is
// whole blocks, padded with spaces, and no event crosses from one block to the next.
const blockSize = 512

const opening = `[{"name":"softverbs_trace","ph":"M","pid":0,"tid":0,"args":{"version":1}}`

const (
	maxBatch = 1 << 20
	// maxWritten is for each device. Perfetto's page can't load much more than a few times that.
	maxWritten = 256 << 20
)

// file batches events.
type file struct {
	out     *os.File
	batch   []byte
	written int
}

// pad fills the last block.
func pad(blocks []byte) []byte {
	if used := len(blocks) % blockSize; used > 0 {
		return append(blocks, bytes.Repeat([]byte{' '}, blockSize-used)...)
	}
	return blocks
}

func (f *file) open(path string) (err error) {
	out, err := fds.OpenFile(path, os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	_ = unix.Flock(int(out.Fd()), unix.LOCK_EX) // only a race to be first depends on it
	found := make([]byte, len(opening))
	if n, _ := out.ReadAt(found, 0); n == 0 {
		_, err = out.Write(pad([]byte(opening + "\n")))
	} else if string(found) != opening {
		err = fmt.Errorf("%s exists, and is not a trace of softverbs': name another file", path)
	}
	_ = unix.Flock(int(out.Fd()), unix.LOCK_UN)
	if err != nil {
		return errors.Join(err, fds.CloseFile(out))
	}
	f.out = out
	return nil
}

func (f *file) add(e *event) {
	const tries, punctuation = 16, len(",\n")
	for range tries {
		text, _ := e.MarshalJSON() // These types always encode.
		if len(text)+punctuation > blockSize {
			e.shorten()
			continue
		}
		if len(f.batch)%blockSize+len(text)+punctuation > blockSize {
			f.batch = pad(f.batch)
		}
		f.batch = fmt.Appendf(f.batch, ",%s\n", text)
		return
	}
}

var errFull = fmt.Errorf("this device has written %d MiB: trace a shorter run", maxWritten>>20)

// write keeps the batch until the file is open.
func (f *file) write() error {
	if f.out == nil || len(f.batch) == 0 {
		return nil
	}
	n, err := f.out.Write(pad(f.batch))
	f.batch = f.batch[:0]
	f.written += n
	if err == nil && f.written >= maxWritten {
		return errFull
	}
	return err
}

func (f *file) close() (err error) {
	if f.out != nil {
		err = fds.CloseFile(f.out)
		f.out = nil
	}
	return err
}
