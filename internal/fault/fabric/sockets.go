package fabric

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

// A member has two sockets, and connecting to one is the whole request. Their names are its process
// ID, something random and one of these.
const (
	obeySuffix = ".obey"
	statSuffix = ".stat"
)

// What a member answers at its obey socket.
const (
	answerObeying = 'o'
	answerDying   = 'd'
)

// atSocket calls use with an address for a socket in the directory, whose own path may be too long for one.
func (f *Fabric) atSocket(name string, use func(address string) error) error {
	directory, err := fds.OpenPath(f.directory, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer fds.Close(directory)
	return use(fmt.Sprintf("/proc/thread-self/fd/%d/%s", directory, name))
}

// listener is one of a member's sockets.
type listener struct {
	fd      int
	path    string
	watcher *fds.Watcher
}

// listen gives a socket its name once it listens, since one that refuses is taken for a dead member's.
func (f *Fabric) listen(suffix string) (*listener, error) {
	name := fmt.Sprint(os.Getpid(), "-", rand.Text()[:12])
	unready := filepath.Join(f.directory, name)
	l := &listener{fd: -1, path: unready + suffix}
	err := f.atSocket(name, func(address string) (err error) {
		l.fd, err = unixsock.Listen(unix.SOCK_STREAM, address, unix.SOMAXCONN)
		return err
	})
	if err == nil {
		f.share(unready)
		err = os.Rename(unready, l.path)
	}
	if err != nil {
		fds.Close(l.fd)
		return nil, fmt.Errorf("make a socket in the fabric %s: %w", f.directory, err)
	}
	return l, nil
}

// serve answers anyone whom the socket's rights let in.
func (l *listener) serve(answer func(socket int)) {
	l.watcher = fds.Watch(l.fd, func() bool {
		socket, err := fds.Accept(l.fd)
		if err != nil {
			return errors.Is(err, unix.EINTR) || errors.Is(err, unix.ECONNABORTED)
		}
		defer fds.Close(socket)
		answer(socket)
		return true
	})
}

func (l *listener) close() {
	_ = os.Remove(l.path) // or else the next command does
	if l.watcher != nil {
		l.watcher.Close()
	} else {
		fds.Close(l.fd)
	}
}

// sockets returns the names of one kind of the members' sockets.
func (f *Fabric) sockets(suffix string) (names []string, err error) {
	entries, err := os.ReadDir(f.directory)
	for _, entry := range entries {
		if entry.Type() == os.ModeSocket && strings.HasSuffix(entry.Name(), suffix) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// errLeft means that a socket's member has closed its device, or died.
var errLeft = errors.New("the member has left")

// dial connects to a member, and clears its socket away if it has left.
func (f *Fabric) dial(name string) (conn *net.UnixConn, err error) {
	err = f.atSocket(name, func(address string) (err error) {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: address, Net: "unix"})
		return err
	})
	if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOENT) {
		_ = os.Remove(filepath.Join(f.directory, name)) // Another command may have been first.
		return nil, errLeft
	}
	return conn, err
}

// ownPID returns the process ID in a socket's name, which is the member's in its own PID namespace.
func ownPID(name string) (pid int) {
	_, _ = fmt.Sscanf(name, "%d-", &pid)
	return pid
}
