package durablelog

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

const storedLog = "testdata/version1.svlog"

var storedRecords = []string{"first\n", "", "the third record\n"}

// build makes a log that is exactly full.
func build(records ...string) []byte {
	h, scratch := header{size: firstRecord, id: 7}, new([32]byte)
	for _, data := range records {
		h.size += Footprint(uint64(len(data)))
	}
	log := h.firstPage()
	for i, data := range records {
		r := Record{Number: uint64(i + 1), Offset: uint64(len(log)), Size: uint64(len(data)), CRC: crc32.Checksum([]byte(data), castagnoli)}
		log = appendFoot(append(append(log, make([]byte, frameHead)...), data...), r)
		h.putHead(log[r.Offset:], r, scratch)
	}
	order.PutUint64(log[tailOffset:], h.tailWord(h.size, scratch))
	return log
}

func TestAStoredLogOfVersion1Opens(t *testing.T) {
	if got, err := readAll(must.Get(os.ReadFile(storedLog))); err != nil || !slices.Equal(got, storedRecords) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestNoFlippedBitChangesWhatIsRead(t *testing.T) {
	log := must.Get(os.ReadFile(storedLog))
	for bit := range len(log) * 8 {
		if bit/8 > tailOffset+wordSize && bit/8 < firstRecord {
			continue
		}
		log[bit/8] ^= 1 << (bit % 8)
		got, err := readAll(log)
		if len(got) > len(storedRecords) || !slices.Equal(got, storedRecords[:len(got)]) || err == nil && len(got) < len(storedRecords) {
			t.Fatalf("bit %d: got %q, %v", bit, got, err)
		}
		log[bit/8] ^= 1 << (bit % 8)
	}
}

func TestADamagedRecordIsNotPrintedAndHidesNoOther(t *testing.T) {
	memory := build("a", "b", strings.Repeat("c", 2*readChunkSize), "d", "e", "f")
	memory[firstRecord] ^= 1
	memory[readChunkSize] ^= 1
	log := must.Get(NewReader(bytes.NewReader(memory)))
	var got strings.Builder
	if err := log.Copy(&got, must.Get(log.Find(3))); !errors.Is(err, ErrDamaged) {
		t.Errorf("got %v", err)
	}
	if err := log.Copy(&got, must.Get(log.Find(2))); err != nil || got.String() != "b" {
		t.Errorf("got %.20q, %v", got.String(), err)
	}
}

type countingReader struct {
	io.ReaderAt
	reads, bytes int
}

func (c *countingReader) ReadAt(b []byte, offset int64) (int, error) {
	c.reads = c.reads + 1
	c.bytes = c.bytes + len(b)
	return c.ReaderAt.ReadAt(b, offset)
}

func TestFindingARecordFetchesEachPartOnce(t *testing.T) {
	const records = 200_000
	memory := build(slices.Repeat([]string{"some data"}, records)...)
	for _, number := range []uint64{1, records / 2, records/2 + 1, records} {
		source := &countingReader{ReaderAt: bytes.NewReader(memory)}
		if record := must.Get(must.Get(NewReader(source)).Find(number)); record.Number != number || source.reads > 20 || source.bytes > len(memory) {
			t.Errorf("record %d: got %+v in %d reads of %d bytes", number, record, source.reads, source.bytes)
		}
	}
}

func TestANewFileHasAllItsBlocksAndOneCutShortIsRefused(t *testing.T) {
	dir := local.DurableDir(t)
	path := filepath.Join(dir, "log")
	if err := must.Get(OpenFile(path, 1<<20)).Close(); err != nil {
		t.Fatal(err)
	}
	if blocks := must.Get(os.Stat(path)).Sys().(*syscall.Stat_t).Blocks; blocks*512 < 1<<20 || len(must.Get(os.ReadDir(dir))) != 1 {
		t.Errorf("%d blocks, in %v", blocks, must.Get(os.ReadDir(dir)))
	}
	if err := os.Truncate(path, 1<<19); err != nil {
		t.Fatal(err)
	}
	if _, err := OpenFile(path, 1<<20); !errors.Is(err, ErrDamaged) || must.Get(os.Stat(path)).Size() != 1<<19 {
		t.Errorf("got %v", err)
	}
}

// FuzzReader signs the header, the tail and the first head, as a peer could, to get past their checks.
func FuzzReader(f *testing.F) {
	frames := build(storedRecords...)[firstRecord:]
	f.Add(frames, uint64(firstRecord+len(frames)))
	f.Add(frames[:40], uint64(firstRecord+40))
	f.Fuzz(func(t *testing.T, frames []byte, tail uint64) {
		_, _ = readAll(frames)
		h, scratch := header{size: max(tail, MinSize), id: 7}, new([32]byte)
		memory := append(h.firstPage(), frames...)
		order.PutUint64(memory[tailOffset:], h.tailWord(tail, scratch))
		if len(frames) >= frameHead {
			first, _ := h.parseHead(frames, firstRecord, scratch)
			h.putHead(memory[firstRecord:], first, scratch)
		}
		log, err := NewReader(bytes.NewReader(memory))
		if err != nil {
			return
		}
		records, err := readAll(memory)
		for number := uint64(1); number <= min(log.Len(), 8); number++ {
			var data strings.Builder
			record, findErr := log.Find(number)
			if findErr == nil && log.Copy(&data, record) == nil && err == nil && data.String() != records[number-1] {
				t.Fatalf("record %d differs between the two walks", number)
			}
		}
	})
}
