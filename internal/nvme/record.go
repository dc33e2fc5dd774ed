// Package nvme holds the formats of NVMe 1.3 and of NVMe over Fabrics on RDMA. It does no I/O,
// keeps no state, and allocates only for text and errors.
//
// Each record is a Go struct laid out as on the wire, which is little-endian like both supported
// architectures. Counts that the specification makes zero-based are so in the fields, and say it;
// functions take and return true counts.
package nvme

import (
	"bytes"
	"fmt"
	"unsafe"
)

// Record is any structure with a fixed layout on the wire.
type Record interface {
	Command | Completion | Range | ConnectData | CMRequest | CMAccept | CMReject |
		IdentifyController | IdentifyNamespace | NamespaceList |
		DiscoveryHeader | DiscoveryEntry | SMARTLog | ErrorEntry | FirmwareLog | EffectsLog
}

// Bytes returns the record's own memory, to send or to read into.
func Bytes[R Record](record *R) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(record)), unsafe.Sizeof(*record))
}

// Decode copies a record from the start of b, and reports whether b was long enough.
func Decode[R Record](b []byte) (record R, ok bool) {
	if len(b) < int(unsafe.Sizeof(record)) {
		return record, false
	}
	copy(Bytes(&record), b)
	return record, true
}

// PutText fills an ASCII field, such as a serial number, padding it with spaces.
func PutText(field []byte, text string) {
	for i := copy(field, text); i < len(field); i++ {
		field[i] = ' '
	}
}

// Text returns a field's text without its padding of spaces or zeros.
func Text(field []byte) string {
	field, _, _ = bytes.Cut(field, []byte{0})
	return string(bytes.TrimRight(field, " "))
}

// MaxNQN is the greatest length of an NVMe qualified name.
const MaxNQN = 223

// NQN is a field that holds the NVMe qualified name of a host or subsystem.
type NQN [256]byte

// MakeNQN returns the field for a name, cut to MaxNQN bytes.
func MakeNQN(name string) (n NQN) {
	copy(n[:MaxNQN], name)
	return n
}

func (n NQN) String() string {
	name, _, _ := bytes.Cut(n[:], []byte{0})
	return string(name)
}

// UUID identifies a namespace or a host.
type UUID [16]byte

// MakeUUID returns the first 16 bytes of a hash as a UUID of RFC 9562's version 8.
func MakeUUID(hash [32]byte) UUID {
	u := UUID(hash[:])
	u[6] = u[6]&0x0F | 0x80
	u[8] = u[8]&0x3F | 0x80
	return u
}

func (u UUID) String() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

func bit(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}
