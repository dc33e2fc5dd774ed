package rdma

import (
	"github.com/softverbs/softverbs/internal/mr/t10dif"
)

// Guard is how a block's checksum is computed.
type Guard uint8

// The guards.
const (
	GuardCRC = Guard(t10dif.GuardCRC) // CRC-16/T10-DIF
	GuardIP  = Guard(t10dif.GuardIP)  // the Internet checksum
)

// Protection describes the 8-byte T10-DIF tags that go with a run of blocks.
type Protection struct {
	// Type is 1, 2 or 3. In types 1 and 2 the reference tag counts blocks, and an application tag of
	// 0xFFFF turns a block's checks off. In type 3 it is constant, and that takes 0xFFFFFFFF too.
	Type   uint8
	Guard  Guard
	AppTag uint16
	// AppIgnore has the bits of the application tag that are never checked.
	AppIgnore uint16
	// RefTag is that of the first block.
	RefTag uint32
}

func (p *Protection) domain() *t10dif.Domain {
	if p == nil {
		return nil
	}
	return &t10dif.Domain{Type: t10dif.Type(p.Type), Guard: t10dif.Guard(p.Guard), AppTag: p.AppTag, AppIgnore: p.AppIgnore, RefTag: p.RefTag}
}

// TagField is a field of a tag, or a set of them.
type TagField uint8

// The fields.
const (
	GuardField = TagField(t10dif.CheckGuard)
	AppField   = TagField(t10dif.CheckApp)
	RefField   = TagField(t10dif.CheckRef)
	AllFields  = GuardField | AppField | RefField
)

// Signature says what a signature key does with tags. Those that come in from one side are checked.
// With tags on the wire only, they are inserted into what is sent and stripped from what arrives;
// with tags in memory only, the reverse; with both, they pass.
type Signature struct {
	// BlockSize is 512 or 4096.
	BlockSize int
	// Memory and Wire are nil where that side has no tags.
	Memory, Wire *Protection
	Check        TagField
}

// MapSignature is Map for a signature key. Requests address the data as it is on the wire. Tags in
// memory follow each block of data, unless tags gives them buffers of their own.
func (k *FastKey) MapSignature(address uint64, s Signature, data, tags [][]byte) error {
	config := t10dif.Config{BlockSize: s.BlockSize, Memory: s.Memory.domain(), Wire: s.Wire.domain(), Check: t10dif.Mask(s.Check), Separate: len(tags) > 0}
	return k.stage(func() error { return k.key.key.MapSignature(address, config, data, tags) })
}

// SignatureError describes a bad block.
type SignatureError struct {
	Field TagField
	// Block counts from 0. Offset is where it starts, counting each earlier block with its tag.
	Block, Offset int64
	// Expected is what the field should hold, and Actual what it does.
	Expected, Actual uint32

	text string
}

func (e *SignatureError) Error() string { return e.text }

var badFields = [...]TagField{t10dif.BadGuard: GuardField, t10dif.BadApp: AppField, t10dif.BadRef: RefField}

// CheckSignature returns a *SignatureError for the first bad block since the last call or
// registration, or nil. A bad block fails no request, so call this after each transfer.
func (k *FastKey) CheckSignature() error {
	bad := get(k.key.pd.device, k.key.key.TakeSignatureError)
	if bad == nil {
		return nil
	}
	return &SignatureError{badFields[bad.Kind], bad.Block, bad.Offset, bad.Expected, bad.Actual, bad.Error()}
}
