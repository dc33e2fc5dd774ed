package xrcd

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

// conn is a connection to another device of the domain. One goroutine at a time receives on it.
type conn struct {
	fd     int
	file   *os.File
	buffer []byte
	once   sync.Once
}

// maxMessage has room for the largest XRC packet, and for the header before it.
const maxMessage = 65 << 10

func newConn(socket int) *conn {
	return &conn{fd: socket, file: os.NewFile(uintptr(socket), "softverbs")}
}

func (d *domain) dial(slot uint8) (*conn, error) {
	socket, err := unixsock.Dial(unix.SOCK_SEQPACKET, d.socketName(slot))
	if err != nil {
		return nil, err
	}
	return newConn(socket), nil
}

// send sends a message, and if wait is set waits for room.
func (c *conn) send(message []byte, wait bool) error {
	raw, err := c.file.SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	err = raw.Write(func(socket uintptr) (done bool) {
		sendErr = unixsock.Send(int(socket), message)
		return !wait || !errors.Is(sendErr, syscall.EAGAIN)
	})
	return errors.Join(err, sendErr)
}

// receive waits for a message of at most this length, which is valid until the next call.
func (c *conn) receive(longest int) ([]byte, error) {
	if len(c.buffer) < longest {
		c.buffer = make([]byte, longest)
	}
	n, err := c.file.Read(c.buffer)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return c.buffer[:n], err
}

// close ends a wait in send or receive too.
func (c *conn) close() {
	c.once.Do(func() {
		fds.Disown(c.fd)
		_ = c.file.Close() // The descriptor is gone whatever the result.
	})
}

// track has a connection closed with the domain. It fails, and closes it, if that has happened.
func (d *domain) track(c *conn) error {
	if d.closed || d.shard.Closed() {
		c.close()
		return errClosed
	}
	d.conns[c] = struct{}{}
	return nil
}

func (d *domain) untrack(c *conn) {
	c.close()
	delete(d.conns, c)
}

// locked runs f with the shard's lock, for a goroutine that doesn't hold it.
func (d *domain) locked(f func()) {
	d.shard.Lock()
	defer d.shard.Unlock()
	f()
}
