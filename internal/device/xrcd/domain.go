// Package xrcd shares XRC domains between the devices at one address, which are usually different
// processes of one user. A domain is named by a file's inode. Each device that has it open listens on
// a Unix socket, over which the others have it execute packets for its SRQs and open its target QPs.
// The package decides no protocol behaviour.
//
// The shard's lock guards everything here. Callers hold it, except where a method says that it waits
// for another process. The package's goroutines take it, and never hold it while they wait.
package xrcd

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// NoFile is the descriptor for a domain that can't be opened again.
const NoFile = -1

// domain is one device's part of an XRC domain. It lasts while it has a handle or a target.
type domain struct {
	shard   *device.Shard
	xrcd    *transport.XRCD
	handles int
	targets map[wire.QPN]*ownTarget
	closed  bool

	// These are set for a domain with a file.
	key domainKey
	// inode keeps the file's inode number from being given to another.
	inode    int
	listener *fds.Watcher
	peers    map[uint8]*peer
	conns    map[*conn]struct{}
}

type domainKey struct {
	shard *device.Shard
	// name starts the names of the domain's sockets.
	name string
}

var byFile = struct {
	// mu guards domains. It is taken with a shard's lock held, and nothing is taken under it.
	mu      sync.Mutex
	domains map[domainKey]*domain
}{domains: map[domainKey]*domain{}}

func findDomain(key domainKey) *domain {
	byFile.mu.Lock()
	defer byFile.mu.Unlock()
	return byFile.domains[key]
}

// Handle is one opening of a domain.
type Handle struct {
	domain *domain
	// users counts the SRQs and targets that were made or opened through the handle.
	users  int
	closed bool
}

var errClosed = errs.Invalid("the XRC domain is closed")

// Open opens the domain of an open file, with the flags O_CREAT and O_EXCL and the errors of Linux's
// ib_uverbs_open_xrcd, or else makes one with NoFile.
func Open(shard *device.Shard, fd, flags int) (*Handle, error) {
	xrcd, err := shard.NIC.NewXRCD()
	if err != nil {
		return nil, err
	}
	d := &domain{shard: shard, xrcd: xrcd, targets: map[wire.QPN]*ownTarget{}, inode: -1}
	if fd != NoFile {
		if d, err = d.join(fd, flags); err != nil {
			return nil, err
		}
	}
	d.handles++
	return &Handle{domain: d}, nil
}

// join makes a new domain a file's, or returns the one that the file has on this shard already.
func (d *domain) join(fd, flags int) (*domain, error) {
	var file unix.Stat_t
	if err := unix.Fstat(fd, &file); err != nil {
		return nil, errs.New(syscall.EBADF, "descriptor %d names no file for the XRC domain", fd)
	}
	info := d.shard.Info()
	d.key = domainKey{d.shard, fmt.Sprintf("@softverbs-xrc/%v/%d/%x/%x/", info.Addr, info.Port, file.Dev, file.Ino)}
	// A simulated device is alone at its address, which real ones may have too.
	hasPeers := info.FD >= 0
	own := findDomain(d.key)
	exists := own != nil
	if !exists && hasPeers && flags&(unix.O_CREAT|unix.O_EXCL) != unix.O_CREAT {
		lock, err := d.lockName()
		if err != nil {
			return nil, err
		}
		defer fds.Close(lock)
		exists = d.existsElsewhere()
	}
	switch {
	case !exists && flags&unix.O_CREAT == 0:
		return nil, errs.New(syscall.EAGAIN, "the file has no XRC domain yet: open it with O_CREAT")
	case exists && flags&unix.O_EXCL != 0:
		return nil, errs.Invalid("the file has an XRC domain already, and O_EXCL is set")
	case own != nil:
		return own, nil
	case hasPeers:
		if err := d.listen(info.Slot); err != nil {
			return nil, fmt.Errorf("share the XRC domain: %w", err)
		}
	}
	// Closing an O_PATH descriptor, unlike a duplicate, leaves the program's locks on the file alone.
	// Without /proc the domain works too, as long as the file stays.
	d.inode, _ = fds.OpenPath(fmt.Sprint("/proc/self/fd/", fd), unix.O_PATH, 0)
	byFile.mu.Lock()
	defer byFile.mu.Unlock()
	byFile.domains[d.key] = d
	return d, nil
}

func (d *domain) socketName(slot uint8) string { return fmt.Sprint(d.key.name, slot) }

// lockName keeps other processes from deciding whether the domain exists, until its result is closed.
func (d *domain) lockName() (lock int, err error) {
	const attempts, pause = 1000, time.Millisecond
	for range attempts {
		if lock, err = unixsock.Listen(unix.SOCK_SEQPACKET, d.key.name+"lock", 0); !errors.Is(err, syscall.EADDRINUSE) {
			return lock, err
		}
		time.Sleep(pause)
	}
	return -1, errs.New(syscall.EBUSY, "another process has stopped in the middle of opening the XRC domain")
}

func (d *domain) existsElsewhere() bool {
	for slot := range 1 << 8 {
		socket, err := unixsock.Dial(unix.SOCK_SEQPACKET, d.socketName(uint8(slot)))
		fds.Close(socket)
		if err == nil || errors.Is(err, syscall.EAGAIN) {
			return true
		}
	}
	return false
}

func (d *domain) closeIfUnused() {
	if d.handles == 0 && len(d.targets) == 0 {
		d.close()
	}
}

func (d *domain) close() {
	if d.closed {
		return
	}
	d.closed = true
	if d.listener != nil {
		d.listener.Close()
	}
	for c := range d.conns {
		c.close()
	}
	fds.Close(d.inode)
	byFile.mu.Lock()
	defer byFile.mu.Unlock()
	delete(byFile.domains, d.key)
}

// NewSRQ makes an SRQ of the domain, whose receives complete on a CQ.
func (h *Handle) NewSRQ(pd *mr.PD, cq *transport.CQ, depth, maxSGEs int) (*transport.SRQ, error) {
	if h.closed {
		return nil, errClosed
	}
	srq, err := h.domain.xrcd.CreateSRQ(pd, cq, depth, maxSGEs)
	if err != nil {
		return nil, err
	}
	h.users++
	srq.OnDestroy = func() { h.users-- }
	return srq, nil
}

// Close gives up the handle, unless it is in use.
func (h *Handle) Close() error {
	if h.users > 0 {
		return errs.New(syscall.EBUSY, "the XRC domain still has SRQs or QPs (%d open)", h.users)
	}
	if !h.closed {
		h.closed = true
		h.domain.handles--
		h.domain.closeIfUnused()
	}
	return nil
}

// Shutdown stops sharing the handle's domain, because its device is closing.
func (h *Handle) Shutdown() { h.domain.close() }
