package tcp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/softverbs/softverbs/internal/link/allow"
)

// A connection starts with the dialer's hello, and the welcome of the device that it is for. Both start
// with the magic and the version, in every release.
const (
	magic   = "SVTC"
	version = 1

	addrSize     = 16
	addrPortSize = addrSize + 2
	tokenSize    = 16
	helloSize    = len(magic) + 1 + 2 + 8 + tokenSize + 2*addrSize + 2*addrPortSize
	welcomeSize  = len(magic) + 1 + 3
)

var be = binary.BigEndian

// hello asks for a stream to the device with a slot or, if toSlot is 0, only for the slot of the device
// that takes a service's connection requests.
type hello struct {
	fromSlot, toSlot uint8
	service          uint64
	// token is the same in all of one device's hellos to one address, and unknown to others. It lets a
	// device behind a NAT be known again, whatever address it then comes from.
	token [tokenSize]byte
	// source and dest are the addresses of the packets.
	source, dest netip.Addr
	// local and remote are the socket's addresses, as the dialer sees them. A NAT or a proxy changes them.
	local, remote netip.AddrPort
}

var (
	errNotSoftverbs = errors.New("the other end of the TCP connection is not softverbs")
	errVersion      = fmt.Errorf("the other end is a softverbs whose TCP link is not of version %d", version)
)

// checkMagic takes as much of a hello or a welcome as has come.
func checkMagic(b []byte) error {
	switch n := min(len(b), len(magic)); {
	case string(b[:n]) != magic[:n]:
		return errNotSoftverbs
	case len(b) > len(magic) && b[len(magic)] != version:
		return errVersion
	}
	return nil
}

func (h *hello) marshal() []byte {
	b := append([]byte(magic), version, h.fromSlot, h.toSlot)
	b = be.AppendUint64(b, h.service)
	b = append(b, h.token[:]...)
	b = appendAddr(appendAddr(b, h.source), h.dest)
	b = be.AppendUint16(appendAddr(b, h.local.Addr()), h.local.Port())
	return be.AppendUint16(appendAddr(b, h.remote.Addr()), h.remote.Port())
}

func appendAddr(b []byte, addr netip.Addr) []byte {
	whole := addr.As16()
	return append(b, whole[:]...)
}

func parseHello(b []byte) (h hello, err error) {
	if err := checkMagic(b); err != nil {
		return h, err
	}
	if len(b) != helloSize {
		return h, errNotSoftverbs
	}
	b = b[len(magic)+1:]
	next := func(size int) []byte {
		field := b[:size]
		b = b[size:]
		return field
	}
	nextAddr := func() netip.Addr { return netip.AddrFrom16([addrSize]byte(next(addrSize))).Unmap() }
	h.fromSlot = next(1)[0]
	h.toSlot = next(1)[0]
	h.service = be.Uint64(next(8))
	h.token = [tokenSize]byte(next(tokenSize))
	h.source = nextAddr()
	h.dest = nextAddr()
	h.local = netip.AddrPortFrom(nextAddr(), be.Uint16(next(2)))
	h.remote = netip.AddrPortFrom(nextAddr(), be.Uint16(next(2)))
	return h, nil
}

// status is the outcome of a hello.
type status uint8

const (
	statusOK status = iota
	// statusUnclaimed gives the slot of a device that will reject the request, since none listens.
	statusUnclaimed
	statusNoDevice
	statusBusy
	statusNotAllowed
)

var (
	errNoDevice = errors.New("no device there has that QP number and the tcp link: check that the peer is alive and uses --link tcp")
	errPeerBusy = errors.New("the peer has too many TCP connections")
	errShunned  = fmt.Errorf("the peer has refused this address: its %w", allow.ErrRefused)
)

type welcome struct {
	status status
	slot   uint8
	// translated says that a NAT or a proxy lies between the two.
	translated bool
}

func (w welcome) marshal() []byte {
	b := append([]byte(magic), version, byte(w.status), w.slot, 0)
	if w.translated {
		b[welcomeSize-1] = 1
	}
	return b
}

// parseWelcome turns a refusal into an error.
func parseWelcome(b []byte) (w welcome, err error) {
	if err := checkMagic(b); err != nil {
		return w, err
	}
	if len(b) != welcomeSize {
		return w, errNotSoftverbs
	}
	b = b[len(magic)+1:]
	w = welcome{status(b[0]), b[1], b[2] != 0}
	switch w.status {
	case statusOK, statusUnclaimed:
		return w, nil
	case statusNoDevice:
		return w, errNoDevice
	case statusNotAllowed:
		return w, errShunned
	}
	return w, errPeerBusy
}
