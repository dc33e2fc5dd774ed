package nvmf

import (
	"context"
	"fmt"
	"syscall"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Namespace is a host's view of an NVMe namespace. It is an [io.ReaderAt] and an [io.WriterAt] over
// the blocks' data, and has [Namespace.Run] for whole commands. It is safe for concurrent use.
type Namespace struct {
	host *Host
	info NamespaceInfo
	// patching is held while a block is read, changed and written back, so that two writes to parts of
	// one block don't undo each other. It is a channel since virtual time would stand still for a mutex.
	patching chan struct{}
}

// Info describes the namespace.
func (n *Namespace) Info() NamespaceInfo { return n.info }

// Op is what an IO does.
type Op uint8

// The operations. [ControllerInfo] says whether the controller has the last two.
const (
	Read        Op = iota // fills Data from the blocks
	Write                 // stores Data in the blocks
	Flush                 // takes every completed write to storage; it needs no other field
	WriteZeroes           // makes the blocks read as zeros
	Deallocate            // tells the controller that the blocks are not in use
)

var opNames = [...]string{Read: "read", Write: "write", Flush: "flush", WriteZeroes: "write zeroes", Deallocate: "deallocate"}

// String returns the name in lower case, such as "write zeroes".
func (o Op) String() string {
	if o > Deallocate {
		return fmt.Sprintf("operation %d", uint8(o))
	}
	return opNames[o]
}

// Flags modify a Read, a Write or a WriteZeroes.
type Flags uint16

// The flags. The three checks are NVMe's PRCHK.
const (
	CheckRefTag Flags = 1 << 10 // compare each reference tag with RefTag, counting up
	CheckAppTag Flags = 1 << 11 // compare each application tag with AppTag
	CheckGuard  Flags = 1 << 12 // compare each block with its checksum
	// PRACT has the controller make the protection information on a write. If that is all of the
	// metadata, Data leaves it out in both directions.
	PRACT Flags = 1 << 13
	// FUA completes the command only when its blocks are on storage.
	FUA Flags = 1 << 14
)

// IO is one command.
type IO struct {
	Op    Op
	Flags Flags
	// LBA is the address of the first block, and Blocks how many: for all but a Deallocate, 1 to 65,536.
	LBA    uint64
	Blocks uint32
	// Data holds the blocks of a Read or a Write, each followed by its metadata. It has
	// [Format.TransferSize] bytes for each, and at most [ControllerInfo.MaxTransfer] in all.
	Data []byte
	// RefTag is the first block's reference tag: with protection type 1, the low 32 bits of LBA.
	RefTag uint32
	// AppTag is the application tag, and AppMask says which of its bits to check.
	AppTag, AppMask uint16
}

// maxLosses is how often in a row I/O is sent again with nothing completed, in case it is itself
// what ends the connection.
const maxLosses = 4

// Run does the commands, in no particular order and as many at once as a queue holds. If again is
// not nil it is called as each succeeds, and may change the command and return true to have it run
// once more. While their Data stays the same, that allocates nothing.
//
// Commands in flight at the loss of the connection are sent again on the next. Run stops at the
// first failure, and returns only when the target has let go of every Data. The error holds a
// [Status] if the controller refused a command. Ending the context with commands in flight drops the
// connection, which the next I/O makes again.
func (n *Namespace) Run(ctx context.Context, ios []IO, again func(*IO) bool) error {
	r := run{Namespace: n, ios: ios, again: again}
	for losses := 0; r.next < len(ios) || len(r.retry) > 0; losses++ {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		s, q, err := n.host.takeQueue(ctx)
		if err != nil {
			return err
		}
		r.progressed = false
		lost := r.on(ctx, q)
		if lost != nil {
			q.disconnect()
			s.end(lost)
		}
		q.rest()
		s.idle <- q
		if r.progressed {
			losses = 0
		}
		switch {
		case r.err != nil || lost == nil:
			return r.err
		case ctx.Err() == nil && (losses == maxLosses || n.host.options.Reconnect < 0):
			return fmt.Errorf("the connection to %s was lost: %w", n.host.address, context.Cause(s.ctx))
		}
	}
	return nil
}

// run is the state of a Run.
type run struct {
	*Namespace
	ios   []IO
	again func(*IO) bool
	// next is the index of the first IO that has not been submitted.
	next int
	// retry holds the indexes of the IOs that were in flight when a connection was lost.
	retry      []int
	progressed bool
	err        error
}

// on runs commands on one queue until all are done. If the queue's connection is lost, it says why.
func (r *run) on(ctx context.Context, q *hostQueue) error {
	for {
		for last := len(r.retry) - 1; last >= 0 && r.err == nil && len(q.spare) > 0; last-- {
			r.submit(q, r.retry[last])
			r.retry = r.retry[:last]
		}
		for ; r.next < len(r.ios) && r.err == nil && len(q.spare) > 0; r.next++ {
			r.submit(q, r.next)
		}
		if q.outstanding() == 0 {
			return nil
		}
		lost := q.wait(ctx)
		for done := q.next(); done != nil; done = q.next() {
			r.finish(q, done)
		}
		if lost == nil {
			continue
		}
		for i := range q.slots {
			if s := &q.slots[i]; s.sending || s.unanswered {
				r.retry = append(r.retry, s.tag)
			}
		}
		return lost
	}
}

func (r *run) finish(q *hostQueue, done *slot) {
	io := &r.ios[done.tag]
	r.progressed = true
	switch err := errorOf(&done.response); {
	case r.err != nil:
	case err != nil:
		r.fail(io, err)
	case r.again != nil && r.again(io):
		r.submit(q, done.tag)
	}
}

func (r *run) fail(io *IO, err error) {
	if io.Op == Flush {
		r.err = fmt.Errorf("flush: %w", err)
	} else {
		r.err = fmt.Errorf("%v of %d blocks at block %d: %w", io.Op, io.Blocks, io.LBA, err)
	}
}

func (r *run) submit(q *hostQueue, index int) {
	command, data, err := r.command(&r.ios[index])
	if err == nil {
		err = q.submit(command, data, index)
	}
	if err != nil {
		r.fail(&r.ios[index], err)
	}
}

var opcodes = [...]nvme.Opcode{Read: nvme.OpRead, Write: nvme.OpWrite, WriteZeroes: nvme.OpWriteZeroes}

func (n *Namespace) command(io *IO) (command nvme.Command, data []byte, err error) {
	controller := &n.host.info
	switch length := int(io.Blocks) * n.info.TransferSize(io.Flags); {
	case io.Op == Flush:
		return nvme.NewCommand(nvme.OpFlush, n.info.ID), nil, nil
	case io.Op > Deallocate, io.Op == Deallocate && !controller.Deallocate, io.Op == WriteZeroes && !controller.WriteZeroes:
		return command, nil, errs.New(syscall.EOPNOTSUPP, "the controller lacks this command")
	case io.Op == Deallocate:
		return nvme.DeallocateRanges(n.info.ID, 1), nvme.Bytes(&nvme.Range{LBA: io.LBA, Blocks: io.Blocks}), nil
	case io.Blocks == 0 || io.Blocks > nvme.MaxBlocks:
		return command, nil, errs.Invalid("a command has 1 to %d blocks", nvme.MaxBlocks)
	case io.Op == WriteZeroes:
	case len(io.Data) != length:
		return command, nil, errs.Invalid("they have %d bytes, but Data has %d", length, len(io.Data))
	case length > controller.MaxTransfer:
		return command, nil, errs.Invalid("they have %d bytes, but the controller takes %d in a command", length, controller.MaxTransfer)
	default:
		data = io.Data
	}
	arguments := nvme.IO{LBA: io.LBA, Blocks: io.Blocks, Control: nvme.Control(io.Flags), RefTag: io.RefTag, AppTag: io.AppTag, AppMask: io.AppMask}
	return arguments.Command(opcodes[io.Op], n.info.ID), data, nil
}

// Sync returns when every write that has completed is on the target's storage.
func (n *Namespace) Sync() error { return n.Run(context.Background(), []IO{{Op: Flush}}, nil) }
