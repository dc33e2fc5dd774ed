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
// The slots' sockets lie on both sides of the registry, which keeps its place of the first release.
const (
	commonItem   = 0
	registryItem = lowSlots + 1
)

func itemOf(slot uint8) uint8 {
	if slot > lowSlots {
		return slot + 1
	}
	return slot
}

// fdStoreName ends the fd store's abstract name. Every release must use the same one.
var fdStoreName = fmt.Sprint("vault", version)

// steering returns a program that gives a packet's slot, which is its socket's index in the group, or
// 0 if it has none. A packet too short to load from gets 0.
func steering(slots uint8) []unix.SockFilter {
	return []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: SteeringByte},
		{Code: unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K, K: uint32(slots), Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_A},
		{Code: unix.BPF_RET | unix.BPF_K, K: commonItem},
	}
}

// buildFDStore binds the endpoint's sockets, waiting a little for a dying group to let go of them.
func buildFDStore(endpoint Endpoint) (int, error) {
	for start := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		fdStore, err := tryBuildFDStore(endpoint, affordableSlots())
		if errors.Is(err, unix.ETOOMANYREFS) {
			fdStore, err = atHardLimit(func() (int, error) { return tryBuildFDStore(endpoint, affordableSlots()) })
		}
		switch {
		case err == nil:
			return fdStore, nil
		case errors.Is(err, unix.ETOOMANYREFS):
			return -1, errs.New(unix.EMFILE, "this user has too many descriptors in flight: each address in use takes %d, so raise ulimit -n", int(affordableSlots())+2)
		case !errors.Is(err, unix.EADDRINUSE):
			return -1, fmt.Errorf("binding UDP port %d on %v: %w", endpoint.Port(), endpoint.Addr(), err)
		case time.Since(start) > lingerTime:
			return -1, endpoint.inUse("held by another program or by the rdma_rxe module, which takes it on every address")
		}
	}
}

// affordableSlots keeps a group small where the hard limit on open files would allow few large ones.
func affordableSlots() uint8 {
	const ample = 4096
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && limit.Max < ample {
		return lowSlots
	}
	return Slots
}

// limitLock keeps two builders from restoring each other's limit.
var limitLock sync.Mutex

// atHardLimit raises the limit on open files for a moment. Linux counts all of a user's
// descriptors in flight against it, and the usual 1,024 would allow only four addresses.
func atHardLimit(build func() (int, error)) (int, error) {
	limitLock.Lock()
	defer limitLock.Unlock()
	var limit unix.Rlimit
	if err := unix.Prlimit(0, unix.RLIMIT_NOFILE, nil, &limit); err != nil {
		return -1, unix.ETOOMANYREFS
	}
	_ = unix.Prlimit(0, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit.Max, Max: limit.Max}, nil) // Or else the build fails again.
	defer func() { _ = unix.Prlimit(0, unix.RLIMIT_NOFILE, &limit, nil) }()
	return build()
}

func tryBuildFDStore(endpoint Endpoint, slots uint8) (int, error) {
	if !CanSteer() {
		return buildUnsteeredStore(endpoint)
	}
	// With SO_REUSEPORT alone, the sockets would join what is left of an earlier group.
	if err := endpoint.tryBind(); err != nil {
		return -1, err
	}
	return fillFDStore(endpoint.name(fdStoreName), int(slots)+2, func(item uint8) (int, error) {
		if item == registryItem {
			return newRegistry(slots)
		}
		return newGroupSocket(endpoint, item, slots)
	})
}

// fillFDStore returns a new fd store with some items. newItem returns its descriptor even with an error.
func fillFDStore(name *unix.SockaddrUnix, items int, newItem func(item uint8) (int, error)) (int, error) {
	fdStore, inlet, err := unixsock.Pair(unix.SOCK_DGRAM)
	if err != nil {
		return -1, err
	}
	defer fds.Close(inlet)
	err = unix.SetsockoptInt(inlet, unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20)
	for item := 0; item < items && err == nil; item++ {
		var fd int
		fd, err = newItem(uint8(item))
		if err == nil {
			err = unixsock.Send(inlet, []byte{uint8(item)}, fd)
		}
		fds.Close(fd)
	}
	if err == nil { // Only a complete fd store has a name.
		err = unix.Bind(fdStore, name)
	}
	if err != nil {
		fds.Close(fdStore)
		return -1, err
	}
	return fdStore, nil
}

// newRegistry returns a file that holds the secret, and then the number of slots.
func newRegistry(slots uint8) (int, error) {
	fd, err := fds.Memfd("softverbs-services", 0)
	if err != nil {
		return fd, err
	}
	var secret [SecretSize]byte
	_, _ = rand.Read(secret[:]) // It never fails.
	_, err = unix.Write(fd, append(secret[:], slots))
	return fd, err
}

func newGroupSocket(endpoint Endpoint, item, slots uint8) (int, error) {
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
	filter := steering(slots)
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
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
