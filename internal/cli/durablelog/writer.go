package durablelog

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"time"

	"github.com/softverbs/softverbs/rdma"
)

// Writer holds a log until it is closed. It is for one goroutine.
type Writer struct {
	*client
	tail, records uint64
	blocks        rdma.Remote
	// buffer is a frame's head, a chunk of data, and room for the foot.
	buffer   []byte
	region   *rdma.Region
	scratch  [32]byte
	preparer preparer
}

const (
	// The buffer starts small, and grows with the first record that fills it.
	smallChunk, largeChunk = 16 << 10, blockSize
	// flushEvery bounds the time of one sync, and keeps a FLUSH's range within what it can name.
	flushEvery = 256 << 20
)

// DialWriter takes the log at "host:port". It fails with ErrBusy while a live writer has it, and with
// rdma.ErrNotDurable if either side's device can't make an append durable.
func DialWriter(ctx context.Context, device *rdma.Device, server string) (*Writer, error) {
	if lack := lacks(device.Capabilities()); lack != "" {
		return nil, notDurableError("this side can't ask for persistence: " + lack + "; nothing was appended")
	}
	c, err := dial(ctx, device, server, writerHello)
	if err != nil {
		return nil, err
	}
	w := &Writer{client: c}
	if err := w.start(ctx); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// AwaitWriter is DialWriter that tries for this long, by the real clock, while the log is busy.
func AwaitWriter(ctx context.Context, device *rdma.Device, server string, timeout time.Duration) (*Writer, error) {
	const longestPause = 100 * time.Millisecond
	deadline := time.Now().Add(timeout)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, longestPause) {
		w, err := DialWriter(ctx, device, server)
		if !errors.Is(err, ErrBusy) || time.Now().After(deadline) {
			return w, err
		}
		time.Sleep(pause/2 + rand.N(pause/2))
	}
}

// start finds the end. What an earlier writer left beyond the tail is simply overwritten. A tail that
// it didn't live to flush is sound to build on, since the record before that tail was flushed first.
func (w *Writer) start(ctx context.Context) error {
	if err := w.conn.CanPersist(w.remote); err != nil {
		return err
	}
	if err := w.blocks.UnmarshalBinary(w.conn.PrivateData()[headerSize+rdma.RemoteSize:]); err != nil {
		return err
	}
	r, err := newReader(remoteFile{ctx, w.client}, w.header)
	if err != nil {
		return err
	}
	w.tail = r.tail
	w.records = r.Len()
	return w.grow(smallChunk)
}

func (w *Writer) grow(chunk int) error {
	buffer := make([]byte, frameHead+chunk+wordSize+frameFoot)
	region, err := w.conn.Register(buffer, 0)
	if err != nil {
		return err
	}
	if w.region != nil {
		err = w.region.Close()
	}
	w.buffer = buffer
	w.region = region
	return err
}

// Fits returns ErrFull if there is no room for a record of this size.
func (w *Writer) Fits(size uint64) error {
	switch free := (w.header.size - w.tail) &^ (wordSize - 1); {
	case free < Footprint(0):
		return fmt.Errorf("%w: it has room for no more records; nothing was appended", ErrFull)
	case size > free-Footprint(0):
		return fmt.Errorf("%w: it has room for a record of at most %d bytes; nothing was appended", ErrFull, free-Footprint(0))
	}
	return nil
}

// Append stores all of data as one record, and returns nil only once that is on the server's storage.
// After ErrFull or an error of data's, the writer can go on.
func (w *Writer) Append(ctx context.Context, data io.Reader) (Record, error) {
	if err := w.prepare(ctx); err != nil {
		return Record{}, fmt.Errorf("nothing was appended: %w", err)
	}
	record := Record{Number: w.records + 1, Offset: w.tail}
	unflushed := record.Offset
	for {
		at := record.Offset + frameHead + record.Size
		chunk := w.buffer[frameHead : len(w.buffer)-wordSize-frameFoot]
		if record.Size > 0 {
			chunk = chunk[:blockSize-at%blockSize]
		}
		n, ended, err := fill(chunk, data)
		if err != nil {
			return Record{}, err
		}
		record.Size = record.Size + uint64(n)
		record.CRC = crc32.Update(record.CRC, castagnoli, chunk[:n])
		if err := w.Fits(record.Size); err != nil {
			return Record{}, err
		}
		if ended {
			return record, w.commit(ctx, record, len(appendFoot(chunk[:n], record)), unflushed)
		}
		end := at + uint64(n)
		to := w.span(at, end)
		if n == blockSize && at%blockSize == 0 {
			to = w.blocks.At(at - tailOffset)
		}
		err = w.conn.Do(ctx, rdma.Write(w.region.Slice(frameHead, frameHead+n), to))
		if err == nil && end-unflushed >= flushEvery {
			err = w.conn.Persist(ctx, w.span(unflushed, end))
			unflushed = end
		}
		if err == nil && len(w.buffer) < largeChunk {
			err = w.grow(largeChunk)
		}
		if err != nil {
			return Record{}, fmt.Errorf("nothing was appended: %w", err)
		}
	}
}

// fill differs from io.ReadFull in that the source's own io.ErrUnexpectedEOF stays an error.
func fill(chunk []byte, data io.Reader) (n int, ended bool, err error) {
	for n < len(chunk) && err == nil {
		var more int
		more, err = data.Read(chunk[n:])
		n += more
	}
	if errors.Is(err, io.EOF) {
		return n, true, nil
	}
	return n, false, err
}

// commit sends the head and the rest bytes behind it in the buffer, which end the frame. The responder
// holds the ATOMIC WRITE until the FLUSH before it is done, so all can be posted at once.
func (w *Writer) commit(ctx context.Context, record Record, rest int, unflushed uint64) error {
	w.header.putHead(w.buffer, record, &w.scratch)
	start := record.Offset
	end := record.end()
	head := w.span(start, start+frameHead)
	tail := w.span(tailOffset, tailOffset+wordSize)
	requests := make([]rdma.Request, 0, 6)
	if end-start == uint64(frameHead+rest) {
		requests = append(requests, rdma.Write(w.region.Slice(0, frameHead+rest), w.span(start, end)))
	} else {
		requests = append(requests,
			rdma.Write(w.region.Slice(frameHead, frameHead+rest), w.span(end-uint64(rest), end)),
			rdma.Write(w.region.Slice(0, frameHead), head))
	}
	if unflushed > start {
		requests = append(requests, rdma.Flush(head, rdma.Persistent))
	}
	err := w.conn.Do(ctx, append(requests,
		rdma.Flush(w.span(unflushed, end), rdma.Persistent),
		rdma.AtomicWrite(tail, w.header.tailWord(end, &w.scratch)),
		rdma.Flush(tail, rdma.Persistent))...)
	if err != nil {
		return fmt.Errorf("record %d was not acknowledged, and is either whole or absent: %w", record.Number, err)
	}
	w.tail = end
	w.records = record.Number
	w.preparer.appended(record)
	return nil
}

// Close lets the next writer in.
func (w *Writer) Close() error { return w.conn.Close() }
