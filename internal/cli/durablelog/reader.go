package durablelog

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
)

// Reader reads the records that were committed when it was made. It is for one goroutine.
type Reader struct {
	source io.ReaderAt
	header header
	tail   uint64
	// last is the zero Record in an empty log.
	last Record

	// chunk holds an aligned chunk of the log, so that a walk in either direction fetches each chunk once.
	chunk       []byte
	chunkOffset uint64
	whole       []byte
	scratch     [32]byte
}

const readChunkSize = 1 << 20

// NewReader reads a log from a file or from memory. A writer may be at work on it.
func NewReader(source io.ReaderAt) (*Reader, error) {
	b := make([]byte, headerSize)
	n, err := source.ReadAt(b, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	h, err := parseHeader(b[:n])
	if err != nil {
		return nil, err
	}
	return newReader(source, h)
}

func newReader(source io.ReaderAt, h header) (r *Reader, err error) {
	r = &Reader{source: source, header: h}
	// A read of the tail isn't atomic, so it may meet a commit halfway.
	for range 3 {
		var word [wordSize]byte
		if err = r.fetch(word[:], tailOffset); err != nil {
			return nil, err
		}
		r.tail, err = h.parseTail(order.Uint64(word[:]), &r.scratch)
		if err == nil {
			break
		}
	}
	if err == nil && r.tail > firstRecord {
		r.last, err = r.recordBefore(r.tail, r.fetch)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Len returns the number of records.
func (r *Reader) Len() uint64 { return r.last.Number }

func (r *Reader) fetch(into []byte, offset uint64) error {
	n, err := r.source.ReadAt(into, int64(offset))
	switch {
	case n == len(into):
		return nil
	case errors.Is(err, io.EOF):
		return damaged("it has been cut short, before byte %d", offset+uint64(len(into)))
	}
	return err
}

// view returns at least one byte from an offset before the tail, until the next call.
func (r *Reader) view(offset uint64) ([]byte, error) {
	if offset-r.chunkOffset >= uint64(len(r.chunk)) {
		start := max(offset&^(readChunkSize-1), firstRecord)
		if r.chunk == nil {
			r.chunk = make([]byte, min(r.tail, readChunkSize))
		}
		r.chunk = r.chunk[:min(r.tail, offset|(readChunkSize-1)+1)-start]
		r.chunkOffset = start
		if err := r.fetch(r.chunk, start); err != nil {
			r.chunk = r.chunk[:0]
			return nil, err
		}
	}
	return r.chunk[offset-r.chunkOffset:], nil
}

func (r *Reader) cached(into []byte, offset uint64) error {
	// A head that lies across two chunks would make a backward walk fetch both again.
	if len(into) == frameHead && offset%readChunkSize > readChunkSize-frameHead {
		return r.fetch(into, offset)
	}
	for len(into) > 0 {
		b, err := r.view(offset)
		if err != nil {
			return err
		}
		n := copy(into, b)
		into = into[n:]
		offset = offset + uint64(n)
	}
	return nil
}

type readFunc func(into []byte, offset uint64) error

func (r *Reader) recordAt(offset uint64, read readFunc) (Record, error) {
	if offset < firstRecord || offset%wordSize != 0 || offset > r.tail-Footprint(0) {
		return Record{}, damaged("no record can start at byte %d", offset)
	}
	var head [frameHead]byte
	if err := read(head[:], offset); err != nil {
		return Record{}, err
	}
	record, ok := r.header.parseHead(head[:], offset, &r.scratch)
	if !ok || record.end() > r.tail {
		return Record{}, damaged("the head of the record at byte %d fails its check", offset)
	}
	return record, nil
}

func (r *Reader) recordBefore(end uint64, read readFunc) (Record, error) {
	if end < firstRecord+Footprint(0) {
		return Record{}, damaged("no record can end at byte %d", end)
	}
	var foot [frameFoot]byte
	if err := read(foot[:], end-frameFoot); err != nil {
		return Record{}, err
	}
	record, err := r.recordAt(order.Uint64(foot[:]), read)
	if err == nil && record.end() != end {
		err = damaged("the foot before byte %d is not its record's", end)
	}
	return record, err
}

func numbered(record Record, number uint64, err error) error {
	if err == nil && record.Number != number {
		return damaged("the record at byte %d has number %d, not %d", record.Offset, record.Number, number)
	}
	return err
}

// Records yields the records in order, and stops after an error.
func (r *Reader) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for offset, number := uint64(firstRecord), uint64(1); offset < r.tail; number++ {
			record, err := r.recordAt(offset, r.cached)
			err = numbered(record, number, err)
			if !yield(record, err) || err != nil {
				return
			}
			offset = record.end()
		}
	}
}

// Find walks to a record from the nearer end, and from the other if it meets damage on the way.
func (r *Reader) Find(number uint64) (Record, error) {
	switch {
	case r.Len() == 0:
		return Record{}, fmt.Errorf("there is no record %d: the log is empty", number)
	case number == 0 || number > r.Len():
		return Record{}, fmt.Errorf("there is no record %d: the log has records 1 to %d", number, r.Len())
	}
	near, far := r.findForward, r.findBackward
	if number > r.Len()/2 {
		near, far = far, near
	}
	record, err := near(number)
	if errors.Is(err, ErrDamaged) {
		return far(number)
	}
	return record, err
}

func (r *Reader) findForward(number uint64) (Record, error) {
	for record, err := range r.Records() {
		if err != nil || record.Number == number {
			return record, err
		}
	}
	return Record{}, damaged("it ends before record %d", number)
}

func (r *Reader) findBackward(number uint64) (record Record, err error) {
	for record = r.last; err == nil && record.Number > number; {
		want := record.Number - 1
		record, err = r.recordBefore(record.Offset, r.cached)
		err = numbered(record, want, err)
	}
	return record, err
}

// Copy writes a record's data, and none of it if it fails its checksum. For that, a record too
// large to hold is read twice.
func (r *Reader) Copy(w io.Writer, record Record) error {
	if record.Size > readChunkSize {
		if err := r.Stream(io.Discard, record); err != nil {
			return err
		}
		return r.Stream(w, record)
	}
	if uint64(cap(r.whole)) < record.Size {
		r.whole = make([]byte, 2*record.Size)
	}
	data := r.whole[:record.Size]
	if err := r.cached(data, record.Offset+frameHead); err != nil {
		return err
	}
	if err := record.check(crc32.Checksum(data, castagnoli)); err != nil {
		return err
	}
	_, err := w.Write(data)
	return err
}

// Stream is Copy in one pass: a bad checksum shows only after the data has been written.
func (r *Reader) Stream(w io.Writer, record Record) error {
	var crc uint32
	for done := uint64(0); done < record.Size; {
		b, err := r.view(record.Offset + frameHead + done)
		if err != nil {
			return err
		}
		b = b[:min(uint64(len(b)), record.Size-done)]
		if _, err := w.Write(b); err != nil {
			return err
		}
		crc = crc32.Update(crc, castagnoli, b)
		done = done + uint64(len(b))
	}
	return record.check(crc)
}

func (r Record) check(crc uint32) error {
	if crc != r.CRC {
		return damaged("record %d fails its checksum", r.Number)
	}
	return nil
}
