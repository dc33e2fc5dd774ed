package xrcd

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"
	"syscall"

	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// A request's first byte says what it asks for, and each gets one reply. After the reply to opOpen,
// the connection carries only the target's events, and its end closes the target.
const (
	opExecute = 1 + iota
	opOpen
	opModify
	opQuery
)

// maxControl bounds every message but opExecute and its reply.
const maxControl = 2048

var (
	le           = binary.LittleEndian
	errMalformed = errors.New("another process of the XRC domain sent a malformed message")
)

// The sizes of what comes before a request's packet and a result's data.
const (
	requestHeaderSize = 16
	resultHeaderSize  = 9
)

func encodeRequest(r *transport.XRCRequest) []byte {
	b := make([]byte, requestHeaderSize, requestHeaderSize+len(r.Packet))
	b[0] = opExecute
	if r.Segmented {
		b[1] = 1
	}
	le.PutUint16(b[2:], uint16(r.MTU))
	le.PutUint32(b[4:], uint32(r.Target))
	le.PutUint32(b[8:], uint32(r.Initiator))
	le.PutUint32(b[12:], uint32(r.Access))
	return append(b, r.Packet...)
}

func decodeRequest(b []byte) (*transport.XRCRequest, error) {
	if len(b) < requestHeaderSize {
		return nil, errMalformed
	}
	return &transport.XRCRequest{
		Segmented: b[1] != 0, MTU: int(le.Uint16(b[2:])), Target: wire.QPN(le.Uint32(b[4:])), Initiator: wire.QPN(le.Uint32(b[8:])),
		Access: verbs.Access(le.Uint32(b[12:])), Packet: b[requestHeaderSize:],
	}, nil
}

func encodeResult(r transport.XRCResult) []byte {
	return append(le.AppendUint64([]byte{byte(r.Syndrome)}, r.Found), r.Data...)
}

func decodeResult(b []byte) (transport.XRCResult, error) {
	if len(b) < resultHeaderSize {
		return transport.XRCResult{}, errMalformed
	}
	return transport.XRCResult{Syndrome: wire.Syndrome(b[0]), Found: le.Uint64(b[1:]), Data: slices.Clone(b[resultHeaderSize:])}, nil
}

// control is every other request, reply or event. It is rare, so it travels as JSON.
type control struct {
	Target     wire.QPN
	Attributes transport.Attributes
	Mask       verbs.Mask
	Event      verbs.EventType
	Errno      syscall.Errno
	Cause      string
}

func (c control) encode(op byte) []byte {
	text, _ := json.Marshal(c) // It has no field that could fail.
	return append([]byte{op}, text...)
}

func decodeControl(b []byte) (c control, err error) {
	if len(b) == 0 || json.Unmarshal(b[1:], &c) != nil {
		return control{}, errMalformed
	}
	return c, nil
}

func failed(err error) control { return control{Errno: errs.Errno(err), Cause: err.Error()} }

func (c control) err() error {
	if c.Errno == 0 {
		return nil
	}
	return errs.New(c.Errno, "%s", c.Cause)
}
