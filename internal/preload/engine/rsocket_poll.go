package main

// #include "boundary.h"
import "C"

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/ready"
)

// watch is one thread's wait for some sockets.
type watch struct {
	ready.Flag
	sockets []*socket
}

var watches = map[C.int]*watch{}

// watchLock guards the watches among devices, which wake them under their own locks alone. An entry
// point has all of those, and needs no more.
var watchLock sync.Mutex

func (s *socket) wake() {
	watchLock.Lock()
	defer watchLock.Unlock()
	for w := range s.watches {
		w.Raise()
	}
	clear(s.watches)
}

// sv_rsocket_poll sets revents for the rsockets in fds, and copies the rest to others for the
// kernel. If none is ready and result isn't null, it gives a descriptor that becomes readable when
// one may be.
//
//export sv_rsocket_poll
func sv_rsocket_poll(fds, others *C.struct_pollfd, count C.size_t, result *C.int) C.int {
	return locked(func() error {
		stepAll()
		list, rest, w, anyReady := unsafe.Slice(fds, count), unsafe.Slice(others, count), new(watch), false
		for i := range list {
			list[i].revents = 0
			rest[i] = list[i]
			if s := sockets[list[i].fd]; s != nil {
				rest[i].fd = -1
				list[i].revents = C.short(s.Events()) & (list[i].events | unix.POLLERR | unix.POLLHUP)
				w.sockets = append(w.sockets, s)
				anyReady = anyReady || list[i].revents != 0
			}
		}
		if result == nil || anyReady {
			return nil
		}
		if err := w.Open(); err != nil {
			return err
		}
		for _, s := range w.sockets {
			s.watches[w] = true
		}
		*result = C.int(w.FD())
		watches[C.int(w.FD())] = w
		return nil
	})
}

//export sv_rsocket_unwatch
func sv_rsocket_unwatch(fd C.int) C.int {
	return locked(func() error {
		w := watches[fd]
		for _, s := range w.sockets {
			delete(s.watches, w)
		}
		w.Close()
		delete(watches, fd)
		return nil
	})
}
