package main

// #include "boundary.h"
import "C"

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

type option struct{ level, name C.int }

const levelRDMA = 0x10000

var (
	rdmaSendDepth, rdmaReceiveDepth = option{levelRDMA, 0}, option{levelRDMA, 1}
	rdmaInline, rdmaMappings        = option{levelRDMA, 2}, option{levelRDMA, 3}
	typeOfService, linger           = option{unix.IPPROTO_IP, unix.IP_TOS}, option{unix.SOL_SOCKET, unix.SO_LINGER}
)

// remembered options are kept, and most have no effect: nothing is delayed, closing always waits for the
// data, and the connection manager watches the peer.
var remembered = map[option]bool{
	{unix.SOL_SOCKET, unix.SO_REUSEADDR}: true, {unix.SOL_SOCKET, unix.SO_KEEPALIVE}: true, {unix.SOL_SOCKET, unix.SO_OOBINLINE}: true,
	{unix.IPPROTO_TCP, unix.TCP_NODELAY}: true, {unix.IPPROTO_TCP, unix.TCP_MAXSEG}: true, {unix.IPPROTO_TCP, unix.TCP_KEEPIDLE}: true,
	{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL}: true, {unix.IPPROTO_TCP, unix.TCP_KEEPCNT}: true, {unix.IPPROTO_IPV6, unix.IPV6_V6ONLY}: true,
	rdmaInline: true, typeOfService: true, linger: true,
}

// passOn gives the connection ID an option about binding. Once it is too late for that, the option is
// only remembered.
func (s *socket) passOn(o option) {
	switch on := s.options[o] != 0; o {
	case option{unix.SOL_SOCKET, unix.SO_REUSEADDR}:
		_ = s.ID().SetReuseAddr(on)
	case option{unix.IPPROTO_IPV6, unix.IPV6_V6ONLY}:
		_ = s.ID().SetAFOnly(on)
	}
}

// size returns the size that an option names, or nil, and what a setting is multiplied by.
func (s *socket) size(o option) (size *int, factor int) {
	switch o {
	case option{unix.SOL_SOCKET, unix.SO_SNDBUF}:
		return &s.SendBuffer, 2
	case option{unix.SOL_SOCKET, unix.SO_RCVBUF}:
		return &s.ReceiveBuffer, 2
	case rdmaSendDepth:
		return &s.SendDepth, 1
	case rdmaReceiveDepth:
		return &s.ReceiveDepth, 1
	case rdmaMappings:
		return &s.Mappings, 1
	}
	return nil, 0
}

//export sv_rsetsockopt
func sv_rsetsockopt(fd, level, name C.int, value unsafe.Pointer, length C.socklen_t) C.int {
	return withSocket(fd, func(s *socket) error {
		o := option{level, name}
		size, factor := s.size(o)
		switch {
		case size == nil && !remembered[o]:
			return unsupported("such socket option")
		case value == nil || length < C.sizeof_int:
			return errs.Invalid("a socket option takes an int")
		case s.ID().Remote().IsValid() && level == levelRDMA:
			return errs.Invalid("the socket's queues are fixed once it connects")
		case size == nil:
			s.options[o] = *(*C.int)(value)
			s.passOn(o)
			s.TrafficClass = uint8(s.options[typeOfService])
		case !s.ID().Remote().IsValid():
			*size = int(*(*C.int)(value)) * factor
		}
		return nil
	})
}

//export sv_rgetsockopt
func sv_rgetsockopt(fd, level, name C.int, value unsafe.Pointer, length *C.socklen_t) C.int {
	return withSocket(fd, func(s *socket) error {
		if value == nil || length == nil || *length < C.sizeof_int {
			return errs.Invalid("a socket option needs room for an int")
		}
		o, result := option{level, name}, (*C.int)(value)
		clear(unsafe.Slice((*byte)(value), min(*length, unix.SizeofLinger)))
		switch size, _ := s.size(o); {
		case size != nil:
			*result = C.int(*size)
		case o == option{unix.SOL_SOCKET, unix.SO_ERROR}:
			*result = errno(s.TakeError())
		case o == option{unix.SOL_SOCKET, unix.SO_TYPE}:
			*result = unix.SOCK_STREAM
		case o == option{unix.IPPROTO_TCP, unix.TCP_MAXSEG}:
			*result = C.int(s.MTU())
		case remembered[o]:
			*result = s.options[o]
		default:
			return unsupported("such socket option")
		}
		if o != linger {
			*length = C.sizeof_int
		}
		return nil
	})
}

//export sv_rsocket_flags
func sv_rsocket_flags(fd C.int, set C.bool, flags *C.int) C.int {
	return withSocket(fd, func(s *socket) error {
		if set {
			s.flags = *flags
		}
		*flags = s.flags
		return nil
	})
}
