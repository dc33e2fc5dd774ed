package nldev

import (
	"encoding/binary"
	"syscall"

	"golang.org/x/sys/unix"
)

var native = binary.NativeEndian

const (
	headerSize          = unix.SizeofNlMsghdr
	attributeHeaderSize = unix.SizeofNlAttr
)

func align(length int) int { return (length + 3) &^ 3 }

// request is one message from a program.
type request struct {
	kind, flags uint16
	sequence    uint32
	// header is as it came, for an acknowledgement to quote.
	header, body []byte
	attributes   map[attribute][]byte
}

// parseRequests stops, as Linux does, at a message that doesn't fit.
func parseRequests(datagram []byte) (requests []request) {
	for len(datagram) >= headerSize {
		length := int(native.Uint32(datagram))
		if length < headerSize || length > len(datagram) {
			break
		}
		requests = append(requests, request{
			kind: native.Uint16(datagram[4:]), flags: native.Uint16(datagram[6:]), sequence: native.Uint32(datagram[8:]),
			header: datagram[:headerSize], body: datagram[headerSize:length],
		})
		datagram = datagram[min(align(length), len(datagram)):]
	}
	return requests
}

func parseAttributes(body []byte) (map[attribute][]byte, error) {
	const flagBits = unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER
	found := map[attribute][]byte{}
	for len(body) >= attributeHeaderSize {
		length := int(native.Uint16(body))
		if length < attributeHeaderSize || length > len(body) {
			return nil, syscall.EINVAL
		}
		found[attribute(native.Uint16(body[2:])&^flagBits)] = body[attributeHeaderSize:length]
		body = body[min(align(length), len(body)):]
	}
	return found, nil
}

// number returns an attribute of 32 bits, if the request has it.
func (r *request) number(name attribute) (value uint32, present bool) {
	if len(r.attributes[name]) < 4 {
		return 0, false
	}
	return native.Uint32(r.attributes[name]), true
}

func (r *request) isDump() bool { return r.flags&unix.NLM_F_DUMP != 0 }

// reply returns a message that answers the request.
func (r *request) reply(kind, flags uint16, port uint32, body []byte) []byte {
	message := native.AppendUint32(nil, uint32(headerSize+len(body)))
	message = native.AppendUint16(message, kind)
	message = native.AppendUint16(message, flags)
	message = native.AppendUint32(message, r.sequence)
	message = native.AppendUint32(message, port)
	return append(message, body...)
}

// attributes is the body of a message, or of a nested attribute.
type attributes []byte

func (a attributes) bytes(name attribute, value []byte) attributes {
	a = native.AppendUint16(a, uint16(attributeHeaderSize+len(value)))
	a = native.AppendUint16(a, uint16(name))
	a = append(a, value...)
	return append(a, make([]byte, align(len(value))-len(value))...)
}

func (a attributes) u8(name attribute, value uint8) attributes { return a.bytes(name, []byte{value}) }

func (a attributes) u32(name attribute, value uint32) attributes {
	return a.bytes(name, native.AppendUint32(nil, value))
}

func (a attributes) u64(name attribute, value uint64) attributes {
	return a.bytes(name, native.AppendUint64(nil, value))
}

func (a attributes) text(name attribute, value string) attributes {
	return a.bytes(name, []byte(value+"\x00"))
}

// known leaves out a number that is 0.
func (a attributes) known(name attribute, value uint32) attributes {
	if value == 0 {
		return a
	}
	return a.u32(name, value)
}
