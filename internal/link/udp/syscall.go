package udp

import (
	"encoding/binary"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

var native, be = binary.NativeEndian, binary.BigEndian

// message is the kernel's struct mmsghdr.
type message struct {
	unix.Msghdr
	size uint32
}

// transfer is sendmmsg or recvmmsg. The sockets never block, so the scheduler need not be told.
// Package unix would reach the same function through two more.
func transfer(call uintptr, fd int, messages []message) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&messages[0])), uintptr(len(messages)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// transferOne is sendmsg or recvmsg, which are cheaper.
func transferOne(call uintptr, fd int, m *message) (int, unix.Errno) {
	size, _, errno := syscall.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&m.Msghdr)), 0, 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	m.size = uint32(size)
	return 1, 0
}

// sendTo is cheaper than transfer for one datagram without options.
func sendTo(fd int, data []byte, to *sockaddr) unix.Errno {
	_, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)),
		0, uintptr(unsafe.Pointer(to)), uintptr(len(to)))
	return errno
}

// sockaddr is a struct sockaddr_in or sockaddr_in6.
type sockaddr [unix.SizeofSockaddrInet6]byte

// set encodes an endpoint. The kernel ignores the interface unless the address needs one.
func (s *sockaddr) set(addr netip.Addr, port uint16, interfaceIndex int) {
	be.PutUint16(s[2:], port)
	if addr.Is4() {
		native.PutUint16(s[:], unix.AF_INET)
		*(*[4]byte)(s[4:]) = addr.As4()
		return
	}
	native.PutUint16(s[:], unix.AF_INET6)
	*(*[16]byte)(s[8:]) = addr.As16()
	native.PutUint32(s[24:], uint32(interfaceIndex))
}

func (s *sockaddr) get() netip.AddrPort {
	if native.Uint16(s[:]) == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(s[4:])), be.Uint16(s[2:]))
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(s[8:])), be.Uint16(s[2:]))
}

// option is a control message with a value of up to four bytes. A datagram has at most three:
// the segment size, the traffic class and the hop limit.
type option struct {
	unix.Cmsghdr
	value [8]byte
}

const (
	maxOptions = 3
	optionSize = int(unsafe.Sizeof(option{}))
)

func (o *option) set(level, kind int32, value int) {
	o.Level = level
	o.Type = kind
	if level == unix.SOL_UDP {
		o.SetLen(unix.SizeofCmsghdr + 2)
		native.PutUint16(o.value[:], uint16(value))
		return
	}
	o.SetLen(unix.SizeofCmsghdr + 4)
	native.PutUint32(o.value[:], uint32(value))
}

func (o *option) get() int {
	if o.Len == unix.SizeofCmsghdr+1 {
		return int(o.value[0])
	}
	return int(native.Uint32(o.value[:]))
}

// parts is what a message points to.
type parts struct {
	peer    sockaddr
	data    unix.Iovec
	options [maxOptions]option
}

func (m *message) attach(p *parts) {
	m.Name = &p.peer[0]
	m.Namelen = uint32(len(p.peer))
	m.Iov = &p.data
	m.Iovlen = 1
	m.Control = (*byte)(unsafe.Pointer(&p.options))
	m.SetControllen(maxOptions * optionSize)
}

// setting is a socket option with an integer value.
type setting struct{ level, name, value int }

func configure(fd int, settings ...setting) error {
	for _, s := range settings {
		if err := unix.SetsockoptInt(fd, s.level, s.name, s.value); err != nil {
			return err
		}
	}
	return nil
}

// request sets the options that the kernel has. Sandboxes lack some, and `softverbs doctor` says what is lost.
func request(fd int, settings ...setting) {
	for _, s := range settings {
		_ = configure(fd, s)
	}
}

// flag returns 1 for true and 0 for false.
func flag(on bool) int {
	if on {
		return 1
	}
	return 0
}
