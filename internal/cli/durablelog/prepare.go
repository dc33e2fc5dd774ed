package durablelog

import (
	"context"

	"github.com/softverbs/softverbs/rdma"
)

// The first sync of an allocated block must also commit the file system's journal, to mark the block
// as written. So a writer of many small records stores zeros ahead of the tail now and then, and pays
// that once for the lot.
const (
	// prepareAfter is how many small records must come in a row.
	prepareAfter = 16
	prepareBytes = 256 << 10
)

type preparer struct {
	smallRecords int
	upTo         uint64
	zeros        *rdma.Region
}

func (w *Writer) prepare(ctx context.Context) (err error) {
	p := &w.preparer
	from := max(p.upTo, w.tail)
	to := min(from+prepareBytes, w.header.size)
	if p.smallRecords < prepareAfter || from >= w.tail+smallChunk || from == to {
		return nil
	}
	if p.zeros == nil {
		p.zeros, err = w.conn.Register(make([]byte, prepareBytes), 0)
		if err != nil {
			return err
		}
	}
	p.upTo = to
	return w.conn.Do(ctx, rdma.Write(p.zeros.Slice(0, int(to-from)), w.span(from, to)), rdma.Flush(w.span(from, to), rdma.Persistent))
}

func (p *preparer) appended(record Record) {
	p.smallRecords++
	if record.Size > smallChunk {
		p.smallRecords = 0
	}
}
