package rdma

import (
	"encoding/binary"
	"fmt"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Remote is memory of the peer's that this side may use. The peer sends it, in private data or in
// a message. It carries the rights because trying a request in order to find out would cost the
// connection. For a peer that is not softverbs, fill in the fields yourself.
type Remote struct {
	Address, Length uint64
	Key             uint32
	Access          Access

	// outside says that At or Slice left the range.
	outside bool
}

func remoteOf(b Buffer, access Access) Remote {
	return Remote{Address: b.Address, Length: uint64(b.Length), Key: b.Key, Access: access & Access(verbs.Remote)}
}

// At returns the memory from an offset on.
func (r Remote) At(offset uint64) Remote { return r.Slice(offset, max(r.Length, offset)) }

// Slice returns the bytes from one offset up to another. Since the peer chose the length, going out
// of range doesn't panic: [Conn.Do] refuses the result.
func (r Remote) Slice(from, to uint64) Remote {
	r.outside = r.outside || to < from || to > r.Length
	r.Address += from
	r.Length = max(to, from) - from
	return r
}

// check says why the responder would refuse this use of the memory.
func (r Remote) check(need Access, length uint64) error {
	switch {
	case length == 0 && need&(RemoteRead|RemoteWrite) != 0:
		return nil
	case need&^r.Access != 0:
		return fmt.Errorf("%w: rkey %#x lacks %v", RemoteAccessError, r.Key, need&^r.Access)
	case r.outside:
		return fmt.Errorf("%w: address %#x and length %d lie outside rkey %#x", RemoteAccessError, r.Address, r.Length, r.Key)
	case length > r.Length:
		return fmt.Errorf("%w: %d bytes at %#x overrun rkey %#x by %d", RemoteAccessError, length, r.Address, r.Key, length-r.Length)
	}
	return nil
}

// RemoteSize is the length of an encoded Remote.
const RemoteSize = 24

const remoteVersion = 1

// AppendBinary encodes the Remote onto b: a version byte (1), then big-endian the rights (3 bytes),
// the key (4), the address (8) and the length (8).
func (r Remote) AppendBinary(b []byte) ([]byte, error) {
	if r.outside {
		return b, errs.Invalid("the Remote was sliced out of range")
	}
	b = binary.BigEndian.AppendUint32(b, remoteVersion<<24|uint32(r.Access)&(1<<24-1))
	b = binary.BigEndian.AppendUint32(b, r.Key)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, r.Address), r.Length), nil
}

// MarshalBinary encodes the Remote in RemoteSize bytes.
func (r Remote) MarshalBinary() ([]byte, error) { return r.AppendBinary(nil) }

// UnmarshalBinary decodes the first RemoteSize bytes. It ignores the rest, since private data
// arrives padded.
func (r *Remote) UnmarshalBinary(b []byte) error {
	switch {
	case len(b) < RemoteSize:
		return errs.Invalid("an encoded Remote has %d bytes, not %d", RemoteSize, len(b))
	case b[0] != remoteVersion:
		return errs.Invalid("the data is not an encoded Remote of version %d: it starts with %d", remoteVersion, b[0])
	}
	*r = Remote{
		Access: Access(binary.BigEndian.Uint32(b) & (1<<24 - 1)), Key: binary.BigEndian.Uint32(b[4:]),
		Address: binary.BigEndian.Uint64(b[8:]), Length: binary.BigEndian.Uint64(b[16:]),
	}
	return nil
}
