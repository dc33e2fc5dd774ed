package reaper

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

// Message is a datagram that a dead process left to be sent.
type Message struct {
	From, To netip.Addr
	// Datagram is a DREQ without its transport headers, or else a whole ACK.
	Datagram []byte
	IsAck    bool
}

// Listen returns a socket for Serve, and the value of Variable that leads to it.
func Listen() (listener *os.File, name string, err error) {
	name = "@softverbs/reaper/" + rand.Text()
	socket, err := unixsock.Listen(unix.SOCK_SEQPACKET, name, unix.SOMAXCONN)
	if err != nil {
		return nil, "", fmt.Errorf("open the reaper's socket: %w", err)
	}
	return os.NewFile(uintptr(socket), name), name, nil
}

// idleInterval is how often an idle reaper asks whether it is still wanted.
const idleInterval = 250 * time.Millisecond

// Serve takes tables. When a table's process is gone, Serve calls send with its messages, on
// any goroutine. Once it holds no table and wanted says no, it closes the listener and returns.
func Serve(listener *os.File, wanted func() bool, send func(udpPort uint16, messages []Message)) {
	defer func() { _ = listener.Close() }()
	var tables atomic.Int32
	fd := int(listener.Fd())
	for {
		stay := tables.Load() > 0 || wanted()
		timeout := 0
		if stay {
			timeout = int(idleInterval.Milliseconds())
		}
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, timeout)
		if ready == 0 && !stay {
			return
		}
		if ready <= 0 {
			continue
		}
		socket, err := unixsock.Accept(fd)
		if errors.Is(err, unixsock.ErrOtherUser) {
			continue
		}
		if err != nil {
			time.Sleep(idleInterval) // Descriptors may have run out.
			continue
		}
		tables.Add(1)
		go func() {
			defer tables.Add(-1)
			defer fds.Close(socket)
			if udpPort, messages := awaitExit(socket); len(messages) > 0 {
				send(udpPort, messages)
			}
		}()
	}
}

// awaitExit takes one process's table, and reads it when the process is gone.
func awaitExit(socket int) (udpPort uint16, messages []Message) {
	if unix.SetNonblock(socket, false) != nil {
		return udpPort, nil
	}
	greeting := make([]byte, 128)
	n, files, err := unixsock.Receive(socket, greeting)
	defer fds.Close(files...)
	if err != nil || len(files) != 1 || n != 3 || greeting[0] != version {
		return udpPort, nil
	}
	udpPort = binary.BigEndian.Uint16(greeting[1:])
	// The process sends nothing more, so this ends when its socket closes.
	for {
		n, err := unix.Read(socket, greeting)
		if n <= 0 && !errors.Is(err, unix.EINTR) {
			return udpPort, parse(readTable(files[0]))
		}
	}
}

// readTable returns as much of a table's file as can be read.
func readTable(file int) (table []byte) {
	chunk := make([]byte, 64*entrySize)
	for {
		n, _ := unix.Pread(file, chunk, int64(len(table)))
		if n <= 0 {
			return table
		}
		table = append(table, chunk[:n]...)
	}
}

// parse returns the messages in a table's entries, skipping any entry that is free or damaged.
func parse(table []byte) (messages []Message) {
	for index, entry := range slices.Collect(slices.Chunk(table, entrySize)) {
		if len(entry) <= entryHeader {
			continue
		}
		end := entryHeader + int(binary.BigEndian.Uint16(entry))
		if end > entryHeader && end <= len(entry) {
			from := netip.AddrFrom16([16]byte(entry[sourceOffset:])).Unmap()
			to := netip.AddrFrom16([16]byte(entry[destOffset:])).Unmap()
			messages = append(messages, Message{from, to, entry[entryHeader:end], index < ackEntries})
		}
	}
	return messages
}
