package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/cli/durablelog"
	"github.com/softverbs/softverbs/rdma"
)

// LogSize is the size of the log that RunAppend should get. Its own file takes as much again.
func (s *Spec) LogSize() int64 { return durablelog.SizeFor(s.maxRecords(), int64(s.Size)) }

// maxRecords ends a run early on a disk so fast that the log would be huge.
func (s *Spec) maxRecords() int64 {
	const fastestAppend, mostBytes = 20 * time.Microsecond, 512 << 20
	return max(min(int64(s.Duration/fastestAppend), mostBytes/int64(durablelog.Footprint(uint64(s.Size)))), 2)
}

// RunAppend measures appends to the new log at server. In turns with them it does the same to a local
// file in dir: a write and an fdatasync for the record, and again for the tail.
func RunAppend(ctx context.Context, device *rdma.Device, server, dir string, spec Spec) (Result, error) {
	local, err := newLocalLog(filepath.Join(dir, "local"), spec.LogSize())
	if err != nil {
		return Result{}, err
	}
	defer local.file.Close()
	w, err := durablelog.DialWriter(ctx, device, server)
	if err != nil {
		return Result{}, err
	}
	defer w.Close()

	data := make([]byte, spec.Size)
	source := new(bytes.Reader)
	_, _ = pattern(measuredSeed, 0).Read(data) // Reading a pattern never fails.
	remote := series{do: func(n uint64) error {
		stamp(data, n)
		source.Reset(data)
		_, err := w.Append(ctx, source)
		return err
	}}
	baseline := series{do: func(uint64) error { return local.append(data) }}
	const turn = 50 * time.Millisecond
	allocated := allocations()
	for most := uint64(spec.maxRecords()); remote.took < spec.Duration && remote.count < most; {
		if err := remote.run(min(turn, spec.Duration), most); err != nil {
			return Result{}, err
		}
		if err := baseline.run(maxDuration, remote.count); err != nil {
			return Result{}, err
		}
	}
	result := spec.result(remote.count, remote.took, &remote.times, allocations()-allocated, device.Counters())
	result.LocalP50 = baseline.times.microseconds(0.5)
	result.LocalP99 = baseline.times.microseconds(0.99)
	return result, checkLog(ctx, device, server, data, remote.count)
}

// stamp makes a record differ from its neighbours.
func stamp(data []byte, n uint64) {
	var number [wordSize]byte
	binary.LittleEndian.PutUint64(number[:], n)
	copy(data, number[:])
}

// series times an operation, over several turns.
type series struct {
	do    func(n uint64) error
	count uint64
	took  time.Duration
	times histogram
}

func (s *series) run(turn time.Duration, most uint64) error {
	for until := s.took + turn; s.took < until && s.count < most; {
		start := time.Now()
		if err := s.do(s.count + 1); err != nil {
			return err
		}
		took := time.Since(start)
		s.times.add(took)
		s.count = s.count + 1
		s.took = s.took + took
	}
	return nil
}

func checkLog(ctx context.Context, device *rdma.Device, server string, data []byte, count uint64) error {
	log, err := durablelog.DialReader(ctx, device, server)
	if err != nil {
		return err
	}
	defer log.Close()
	if log.Len() != count {
		return fmt.Errorf("%d records were appended, and the log has %d", count, log.Len())
	}
	var stored bytes.Buffer
	for record, err := range log.Records() {
		stored.Reset()
		if err == nil {
			err = log.Stream(&stored, record)
		}
		if err != nil {
			return err
		}
		stamp(data, record.Number)
		if !bytes.Equal(stored.Bytes(), data) {
			return fmt.Errorf("the data is wrong in record %d", record.Number)
		}
	}
	return nil
}

// localLog is allocated in advance, as the server's log is.
type localLog struct {
	file *os.File
	tail int64
	word [wordSize]byte
}

func newLocalLog(path string, size int64) (*localLog, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Fallocate(int(file.Fd()), 0, 0, size), file.Sync()); err != nil {
		return nil, errors.Join(fmt.Errorf("allocate %s: %w", path, err), file.Close())
	}
	return &localLog{file: file, tail: durablelog.SizeFor(0, 0)}, nil
}

func (l *localLog) append(data []byte) error {
	if err := l.store(data, l.tail); err != nil {
		return err
	}
	l.tail += int64(len(data))
	binary.LittleEndian.PutUint64(l.word[:], uint64(l.tail))
	return l.store(l.word[:], 0)
}

func (l *localLog) store(data []byte, offset int64) error {
	if _, err := l.file.WriteAt(data, offset); err != nil {
		return err
	}
	return unix.Fdatasync(int(l.file.Fd()))
}
