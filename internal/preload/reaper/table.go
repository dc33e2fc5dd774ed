// Package reaper disconnects the connections of a process that dies, as Linux's kernel does. The
// process keeps a table: a memory file that holds the disconnect request of each connection, and any
// ACK that it has held back. The reaper, another process, holds the file too, and sends what is in it
// when the process is gone. The package doesn't know what the packets say.
package reaper

import (
	"encoding/binary"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

// Variable holds the name of the reaper's socket. Every release must use the same variable.
const Variable = "SOFTVERBS_KEEPER"

// A table is handed over with a greeting: the version, then the UDP port.
// The table is an array of entries: a length, which is 0 in a free one, the source and the
// destination, and the datagram. The first ackEntries hold ACKs, and the rest DREQs.
const (
	version      = 2
	sourceOffset = 2
	destOffset   = sourceOffset + 16
	entryHeader  = destOffset + 16
	entrySize    = 512
)

// Connection is what a table needs to know of a connection.
type Connection interface {
	// PendingDREQ returns the datagram that would end the connection, or nil.
	PendingDREQ() (from, to netip.Addr, datagram []byte)
}

// Table is a process's table. Without a reaper it does nothing. It has no lock, so its owner
// must make one call at a time.
type Table struct {
	udpPort uint16
	// reaper is the name of the reaper's socket, until the one attempt to reach it.
	reaper string
	// file is -1 until the reaper has been reached.
	file int
	// entries holds the index of each connection's entry, and free lists the unused ones.
	entries map[Connection]int64
	free    []int64
	// acks is the mapping of the entries for ACKs, of which acksUsed have been given out.
	acks     []byte
	acksUsed int
}

// NewTable returns an empty table for devices that use a UDP port, for the environment's reaper.
func NewTable(udpPort uint16) *Table {
	return &Table{udpPort: udpPort, reaper: os.Getenv(Variable), file: -1, entries: map[Connection]int64{}}
}

// Update records a connection's present state.
func (t *Table) Update(c Connection) {
	from, to, datagram := c.PendingDREQ()
	if datagram == nil {
		t.Forget(c)
		return
	}
	if _, known := t.entries[c]; known || !t.open() {
		return
	}
	index := int64(ackEntries + len(t.entries))
	if last := len(t.free) - 1; last >= 0 {
		index = t.free[last]
		t.free = t.free[:last]
	}
	t.entries[c] = index
	source, dest := from.As16(), to.As16()
	length := binary.BigEndian.AppendUint16(nil, uint16(len(datagram)))
	t.write(index, slices.Concat(length, source[:], dest[:], datagram))
}

// Forget takes a connection out.
func (t *Table) Forget(c Connection) {
	if index, known := t.entries[c]; known {
		delete(t.entries, c)
		t.free = append(t.free, index)
		t.write(index, []byte{0, 0})
	}
}

// Abandon leaves the reaper nothing to send, for a process that is about to lose power.
func (t *Table) Abandon() {
	t.detachAcks()
	_ = unix.Ftruncate(t.file, 0) // There may be no file.
	t.file = -1
	t.reaper = ""
}

func (t *Table) write(index int64, entry []byte) {
	_, _ = unix.Pwrite(t.file, entry, index*entrySize) // At worst, the peer is left to its timeouts.
}

// open hands the file to the reaper. The socket stays open, since its closing tells the reaper that
// the process is gone.
func (t *Table) open() bool {
	if t.file >= 0 || t.reaper == "" {
		return t.file >= 0
	}
	socket, err := unixsock.Dial(unix.SOCK_SEQPACKET, t.reaper)
	t.reaper = ""
	if err != nil {
		return false
	}
	file, err := fds.Memfd("softverbs-reaper", 0)
	if err == nil {
		greeting := binary.BigEndian.AppendUint16([]byte{version}, t.udpPort)
		err = unixsock.Send(socket, greeting, file)
	}
	if err != nil {
		fds.Close(socket, file)
		return false
	}
	t.file = file
	return true
}
