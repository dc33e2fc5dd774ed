package reuseport

import (
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// The fd store's queue holds one message for each item: the item's number, and its descriptor.
// Items 1 to Slots are the slots' sockets. A socket's number is also its index in the group.
const (
	commonItem   = 0
	registryItem = Slots + 1
)

// fdStoreName ends the fd store's abstract name. Every release must use the same one.
var fdStoreName = fmt.Sprint("vault", version)

// steering returns a packet's slot, or 0 if it has none. A packet too short to load from gets 0.
var steering = []unix.SockFilter{
	{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: SteeringByte},
	{Code: unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K, K: Slots, Jt: 1},
	{Code: unix.BPF_RET | unix.BPF_A},
	{Code: unix.BPF_RET | unix.BPF_K, K: commonItem},
}

// buildFDStore binds the endpoint's sockets, waiting a little for a dying group to let go of them.
func buildFDStore(endpoint Endpoint) (int, error) {
	for start := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		fdStore, err := tryBuildFDStore(endpoint)
		if errors.Is(err, unix.ETOOMANYREFS) {
			fdStore, err = buildAtHardLimit(endpoint)
		}
		switch {
		case err == nil:
			return fdStore, nil
		case errors.Is(err, unix.ETOOMANYREFS):
			return -1, errs.New(unix.EMFILE, "this user has too many descriptors in flight: each address in use takes %d, so raise ulimit -n", registryItem+1)
		case !errors.Is(err, unix.EADDRINUSE):
			return -1, fmt.Errorf("binding UDP port %d on %v: %w", endpoint.Port(), endpoint.Addr(), err)
		case time.Since(start) > lingerTime:
			return -1, endpoint.inUse("held by another program or by the rdma_rxe module, which takes it on every address")
		}
	}
}

// limitLock keeps two builders from restoring each other's limit.
var limitLock sync.Mutex

// buildAtHardLimit raises the limit on open files for a moment. Linux counts all of a user's
// descriptors in flight against it, and the usual 1,024 would allow only eight addresses.
func buildAtHardLimit(endpoint Endpoint) (int, error) {
	limitLock.Lock()
	defer limitLock.Unlock()
	var limit unix.Rlimit
	if err := unix.Prlimit(0, unix.RLIMIT_NOFILE, nil, &limit); err != nil {
		return -1, unix.ETOOMANYREFS
	}
	_ = unix.Prlimit(0, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit.Max, Max: limit.Max}, nil) // Or else the build fails again.
	defer func() { _ = unix.Prlimit(0, unix.RLIMIT_NOFILE, &limit, nil) }()
	return tryBuildFDStore(endpoint)
}

func tryBuildFDStore(endpoint Endpoint) (int, error) {
	// With SO_REUSEPORT alone, the sockets would join what is left of an earlier group.
	if err := endpoint.tryBind(); err != nil {
		return -1, err
	}
	fdStore, inlet, err := unixsock.Pair(unix.SOCK_DGRAM)
	if err != nil {
		return -1, err
	}
	defer fds.Close(inlet)
	err = unix.SetsockoptInt(inlet, unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20)
	for item := 0; item <= registryItem && err == nil; item++ {
		err = storeItem(inlet, endpoint, uint8(item))
	}
	if err == nil { // Only a complete fd store has a name.
		err = unix.Bind(fdStore, endpoint.name(fdStoreName))
	}
	if err != nil {
		fds.Close(fdStore)
		return -1, err
	}
	return fdStore, nil
}

// storeItem makes an item and leaves it in the fd store.
func storeItem(inlet int, endpoint Endpoint, item uint8) (err error) {
	var fd int
	if item == registryItem {
		fd, err = newRegistry()
	} else {
		fd, err = newGroupSocket(endpoint, item)
	}
	defer fds.Close(fd)
	if err != nil {
		return err
	}
	return unixsock.Send(inlet, []byte{item}, fd)
}

// newRegistry returns the descriptor even with an error, as newGroupSocket does.
func newRegistry() (int, error) {
	fd, err := fds.Track(unix.MemfdCreate("softverbs-services", unix.MFD_CLOEXEC))
	if err != nil {
		return fd, err
	}
	var secret [SecretSize]byte
	_, _ = rand.Read(secret[:]) // It never fails.
	_, err = unix.Write(fd, secret[:])
	return fd, err
}

func newGroupSocket(endpoint Endpoint, item uint8) (int, error) {
	fd, err := endpoint.Socket()
	if err != nil {
		return fd, err
	}
	if err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1), shrink(fd)); err != nil {
		return fd, err
	}
	if err := unix.Bind(fd, endpoint.Sockaddr()); err != nil || item != commonItem {
		return fd, err
	}
	program := unix.SockFprog{Len: uint16(len(steering)), Filter: &steering[0]}
	return fd, unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &program)
}

// shrink keeps a socket that nobody reads from hoarding packets.
func shrink(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 0) }

// peek opens an item and leaves it in the fd store. All members share the fd store's offset, so another
// may move it between the two calls; the item's number shows that.
func peek(fdStore int, item uint8) (int, error) {
	const attempts = 10000
	for range attempts {
		if err := unix.SetsockoptInt(fdStore, unix.SOL_SOCKET, unix.SO_PEEK_OFF, int(item)); err != nil {
			return -1, fmt.Errorf("seeking among the shared sockets: %w", err)
		}
		var number [1]byte
		_, rights, err := unixsock.Peek(fdStore, number[:])
		if err == nil && number[0] == item && len(rights) == 1 {
			return rights[0], nil
		}
		fds.Close(rights...)
		if err != nil && !errors.Is(err, unix.EAGAIN) {
			return -1, fmt.Errorf("opening a shared socket: %w", err)
		}
		runtime.Gosched()
	}
	return -1, errs.New(unix.EIO, "shared socket %d is missing", item)
}
