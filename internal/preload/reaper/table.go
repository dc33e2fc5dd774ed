// Package reaper disconnects the connections of a process that dies, as Linux's kernel does. The
// process keeps a will: a memory file that holds the disconnect request of each connection. A
// keeper, in another process, holds the file too, and sends what is in it when the process is gone.
// The package doesn't know what the requests say.
package reaper

import (
	"encoding/binary"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// Variable holds the name of the keeper's socket.
const Variable = "SOFTVERBS_KEEPER"

// A will is handed over with a greeting: the version, then the device's address and port as text.
// It is an array of entries: a length, which is 0 in a free one, an address, and the datagram.
const (
	version     = 1
	entryHeader = 2 + 16
	entrySize   = 512
)

// Connection is what a will needs to know of one.
type Connection interface {
	// PendingDREQ returns the datagram that would end the connection, or nil.
	PendingDREQ() (to netip.Addr, datagram []byte)
}

// Table is one process's. Without a keeper it does nothing. It is not safe for concurrent use.
type Table struct {
	from    netip.AddrPort
	keeper  string
	file    int // -1 until the first connection
	entries map[Connection]int64
	free    []int64
}

// NewTable returns an empty will for the device at an address, for the environment's keeper.
func NewTable(from netip.AddrPort) *Table {
	return &Table{from: from, keeper: os.Getenv(Variable), file: -1, entries: map[Connection]int64{}}
}

// Update records a connection's present state.
func (w *Table) Update(c Connection) {
	to, datagram := c.PendingDREQ()
	if datagram == nil {
		w.Forget(c)
		return
	}
	if _, known := w.entries[c]; known || !w.open() {
		return
	}
	index := int64(len(w.entries))
	if last := len(w.free) - 1; last >= 0 {
		index, w.free = w.free[last], w.free[:last]
	}
	w.entries[c] = index
	addr := to.As16()
	w.write(index, append(append(binary.BigEndian.AppendUint16(nil, uint16(len(datagram))), addr[:]...), datagram...))
}

// Forget takes a connection out.
func (w *Table) Forget(c Connection) {
	if index, known := w.entries[c]; known {
		delete(w.entries, c)
		w.free = append(w.free, index)
		w.write(index, []byte{0, 0})
	}
}

func (w *Table) write(index int64, entry []byte) {
	_, _ = unix.Pwrite(w.file, entry, index*entrySize) // at worst, the peer is left to its timeouts
}

// open hands the file to the keeper. The socket stays open, since its closing is the news of death.
func (w *Table) open() bool {
	if w.file >= 0 || w.keeper == "" {
		return w.file >= 0
	}
	keeper := &unix.SockaddrUnix{Name: w.keeper}
	w.keeper = ""
	socket, err := fds.Track(unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0))
	if err != nil {
		return false
	}
	file, err := fds.Track(unix.MemfdCreate("softverbs-will", unix.MFD_CLOEXEC))
	greeting := w.from.AppendTo([]byte{version})
	if err != nil || unix.Connect(socket, keeper) != nil || !sameUser(socket) ||
		unix.Sendmsg(socket, greeting, unix.UnixRights(file), nil, unix.MSG_NOSIGNAL) != nil {
		fds.Close(socket, file)
		return false
	}
	w.file = file
	return true
}

func sameUser(socket int) bool {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	return err == nil && int(peer.Uid) == os.Geteuid()
}
