package main

// #include "boundary.h"
import "C"

import (
	"errors"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/preload/rsocket"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// socket is an rsocket. Its descriptor only reserves its number.
type socket struct {
	*rsocket.Socket
	domain, flags C.int
	options       map[option]C.int
	// watches is guarded by watchLock.
	watches map[*watch]bool
}

var (
	sockets     = map[C.int]*socket{}
	errMustWait = errors.New("the socket is not ready")
)

// stepAll makes progress on the shards that carry rsockets.
func stepAll() {
	for _, dev := range openDevices {
		dev.First().Step()
	}
}

func addSocket(inner *rsocket.Socket, domain, flags C.int, result *C.int) error {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		inner.Close()
		return err
	}
	s := &socket{inner, domain, flags, map[option]C.int{}, map[*watch]bool{}}
	inner.OnChange = s.wake
	sockets[C.int(fd)] = s
	*result = C.int(fd)
	return nil
}

func withSocket(fd C.int, body func(*socket) error) C.int {
	return locked(func() error {
		if sockets[fd] == nil {
			return errs.New(syscall.EBADF, "descriptor %d is not an rsocket", fd)
		}
		return body(sockets[fd])
	})
}

func (s *socket) orWait(err error, flags C.int) error {
	if errors.Is(err, syscall.EAGAIN) && s.flags&unix.O_NONBLOCK == 0 && flags&unix.MSG_DONTWAIT == 0 {
		return errMustWait
	}
	return err
}

//export sv_rsocket_open
func sv_rsocket_open(domain C.int, nonblocking C.bool, fd *C.int) C.int {
	return locked(func() error {
		return addSocket(rsocket.New(cmDevices), domain, when[C.int](bool(nonblocking), unix.O_NONBLOCK), fd)
	})
}

//export sv_rsocket_close
func sv_rsocket_close(fd C.int) C.int {
	return withSocket(fd, func(s *socket) error {
		s.Close()
		s.wake()
		delete(sockets, fd)
		return unix.Close(int(fd))
	})
}

//export sv_rbind
func sv_rbind(fd C.int, sockaddr *C.struct_sockaddr, _ C.socklen_t) C.int {
	return withSocket(fd, func(s *socket) error {
		addr, err := readSockaddr(sockaddr)
		if err != nil {
			return err
		}
		return s.ID().Bind(addr)
	})
}

//export sv_rlisten
func sv_rlisten(fd, backlog C.int) C.int {
	return withSocket(fd, func(s *socket) error { return s.Listen(int(backlog)) })
}

//export sv_rsocket_accept
func sv_rsocket_accept(fd C.int, accepted *C.int) C.int {
	return withSocket(fd, func(s *socket) error {
		inner, err := s.Accept()
		if err != nil {
			return s.orWait(err, 0)
		}
		return addSocket(inner, s.domain, 0, accepted)
	})
}

//export sv_rsocket_connect
func sv_rsocket_connect(fd C.int, sockaddr *C.struct_sockaddr) C.int {
	return withSocket(fd, func(s *socket) error {
		addr, err := readSockaddr(sockaddr)
		if err == nil {
			err = s.Connect(addr)
		}
		switch {
		case err != nil:
			return advise(err)
		case s.flags&unix.O_NONBLOCK != 0:
			return syscall.EINPROGRESS
		}
		return errMustWait
	})
}

// sv_rsocket_shutdown gives the event that says when the peer has all that was sent.
//
//export sv_rsocket_shutdown
func sv_rsocket_shutdown(fd, how C.int, drained *C.short) C.int {
	return withSocket(fd, func(s *socket) error {
		*drained = rsocket.Drained
		if how == C.SV_SHUT_FOR_CLOSE {
			_ = s.Shutdown(true, true) // It fails only if the socket isn't connected.
			return nil
		}
		if how < unix.SHUT_RD || how > unix.SHUT_RDWR {
			return errs.Invalid("%d is not SHUT_RD, SHUT_WR or SHUT_RDWR", how)
		}
		return s.Shutdown(how != unix.SHUT_WR, how != unix.SHUT_RD)
	})
}

//export sv_rsocket_transfer
func sv_rsocket_transfer(fd, direction C.int, data unsafe.Pointer, length C.size_t, flags C.int, offset C.uint64_t, done *C.size_t) C.int {
	return withSocket(fd, func(s *socket) error {
		bytes, err := programBytes(data, length)
		n := 0
		switch {
		case err != nil:
		case flags&unix.MSG_OOB != 0:
			err = unsupported("urgent data")
		case direction == C.SV_SEND:
			n, err = s.Send(bytes)
		case direction == C.SV_WRITE_AT:
			n, err = s.WriteAt(bytes, uint64(offset))
		default:
			n, err = s.Receive(bytes, flags&unix.MSG_PEEK != 0)
		}
		*done = C.size_t(n)
		if errors.Is(err, syscall.EAGAIN) {
			stepAll()
		}
		return s.orWait(err, flags)
	})
}

//export sv_rsocket_map
func sv_rsocket_map(fd C.int, data unsafe.Pointer, length C.size_t, offset C.uint64_t) C.int {
	return withSocket(fd, func(s *socket) error {
		bytes, err := programBytes(data, length)
		if err != nil {
			return err
		}
		return s.Map(bytes, uint64(offset))
	})
}

//export sv_riounmap
func sv_riounmap(fd C.int, data unsafe.Pointer, length C.size_t) C.int {
	return withSocket(fd, func(s *socket) error {
		bytes, err := programBytes(data, length)
		if err != nil {
			return err
		}
		return s.Unmap(bytes)
	})
}

func (s *socket) giveAddress(addr netip.AddrPort, to *C.struct_sockaddr, length *C.socklen_t) error {
	if to == nil || length == nil {
		return errs.New(syscall.EFAULT, "there is no place for the address")
	}
	whole, size := C.struct_sockaddr_storage{ss_family: unix.AF_INET}, C.socklen_t(unix.SizeofSockaddrInet4)
	if s.domain == unix.AF_INET6 {
		size = unix.SizeofSockaddrInet6
		addr = netip.AddrPortFrom(netip.AddrFrom16(addr.Addr().As16()), addr.Port())
	}
	if addr.IsValid() {
		writeSockaddr(&whole, addr)
	}
	copy(unsafe.Slice(as[byte](to), *length), unsafe.Slice(as[byte](&whole), size))
	*length = size
	return nil
}

//export sv_rgetsockname
func sv_rgetsockname(fd C.int, addr *C.struct_sockaddr, length *C.socklen_t) C.int {
	return withSocket(fd, func(s *socket) error { return s.giveAddress(s.ID().Local(), addr, length) })
}

//export sv_rgetpeername
func sv_rgetpeername(fd C.int, addr *C.struct_sockaddr, length *C.socklen_t) C.int {
	return withSocket(fd, func(s *socket) error {
		if !s.ID().Remote().IsValid() {
			return rsocket.ErrNotConnected
		}
		return s.giveAddress(s.ID().Remote(), addr, length)
	})
}
