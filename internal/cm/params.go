package cm

import (
	"net/netip"

	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Type is the kind of QP that an ID connects.
type Type uint8

// The types.
const (
	RC Type = iota
	UC
	UD
)

// The most private data that each message carries for the application.
const (
	maxConnectData   = 56
	maxAcceptData    = 196
	maxRejectData    = 148
	maxUDConnectData = 180
	maxUDReplyData   = 136 // accepting or rejecting
)

// Defaults, which are Linux's.
const (
	DefaultQKey       = 0x01234567
	defaultAckTimeout = 17
	DefaultHopLimit   = 64
)

// Params is what one side brings to Connect or Accept.
type Params struct {
	QPN         wire.QPN
	PrivateData []byte

	ResponderResources, InitiatorDepth uint8
	// RNRRetryCount is for the peer's QP. Like RetryCount, it is cut to 7.
	RNRRetryCount    uint8
	FlowControl, SRQ bool
	// AckTimeout is a five-bit code. 0 leaves the default, or for Accept the peer's choice.
	AckTimeout uint8

	// QKey is for accepting a UD lookup; 0 means DefaultQKey.
	QKey uint32

	// The rest is for Connect alone. The UDP and IPoIB port spaces imply UD.
	Type         Type
	RetryCount   uint8 // for both QPs
	TrafficClass uint8
	HopLimit     uint8 // 0 means DefaultHopLimit
	MTU          int   // a limit in bytes below the device's, or 0
}

// Way is the GIDs of a connection's two ends, seen from this side.
type Way struct{ Source, Dest netip.Addr }

// Route is how a destination is reached.
type Route struct {
	// Local and Remote are the two ends as the application sees them.
	Local, Remote netip.Addr
	// Ways starts with the way to ask by first. The others are tried while nothing listens there.
	Ways []Way
}

// Path is what the local QP needs, seen from this side. It is whole from the Request or Reply
// event on, or for a UD lookup from Established. Accept then puts in its own resources and timeout.
type Path struct {
	Way
	Type                Type
	LocalQPN, RemoteQPN wire.QPN
	SendPSN, ReceivePSN wire.PSN
	QKey                uint32
	MTU                 int

	ResponderResources, InitiatorDepth    uint8
	RetryCount, RNRRetryCount, AckTimeout uint8

	TrafficClass, HopLimit uint8

	RemoteSRQ, RemoteFlowControl bool
}

func (p *Params) check(maxData int) error {
	switch {
	case p.QPN > wire.MaxQPN:
		return errs.Invalid("QP number %#x has more than 24 bits", p.QPN)
	case p.AckTimeout > 31:
		return errs.Invalid("ACK timeout %d is over 31", p.AckTimeout)
	case p.Type > UD:
		return errs.Invalid("QP type %d is not RC, UC or UD", p.Type)
	case p.MTU != 0 && !wire.IsMTU(p.MTU):
		return errs.Invalid("MTU %d is not 256, 512, 1024, 2048 or 4096", p.MTU)
	}
	return checkData(p.PrivateData, maxData)
}

func checkData(data []byte, limit int) error {
	if len(data) > limit {
		return errs.Invalid("%d bytes of private data are more than the %d that fit", len(data), limit)
	}
	return nil
}
