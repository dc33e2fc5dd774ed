package t10dif

import (
	"fmt"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Type is a protection type. In types 1 and 2 the reference tag counts blocks, and EscapeApp turns
// a block's checks off. In type 3 it is constant, and that takes EscapeRef as well.
type Type uint8

// The protection types.
const (
	Type1 Type = 1 + iota
	Type2
	Type3
)

// Domain says what the tags of a run of blocks hold.
type Domain struct {
	Type      Type
	Guard     Guard
	AppTag    uint16
	AppIgnore uint16 // bits of the application tag that are never checked
	RefTag    uint32 // of block 0
}

// Kind names a field of a tag.
type Kind uint8

// The kinds of bad tag. The zero Kind is no error.
const (
	BadGuard Kind = 1 + iota
	BadRef
	BadApp
)

func (k Kind) String() string {
	switch k {
	case BadGuard:
		return "guard"
	case BadRef:
		return "reference tag"
	case BadApp:
		return "application tag"
	}
	return "none"
}

// Error describes a bad block.
type Error struct {
	Kind  Kind
	Block int64
	// Offset is where the block starts, counting each earlier block with its tag. Linux's storage
	// drivers read mlx5's offset in that way, whichever side has the tags.
	Offset   int64
	Expected uint32 // computed from the data or the Domain
	Actual   uint32 // found in the tag
}

func (e Error) Error() string {
	return fmt.Sprintf("block %d has %v %#x, expected %#x", e.Block, e.Kind, e.Actual, e.Expected)
}

// Validate refuses an unknown type or guard.
func (d *Domain) Validate() error {
	if d.Type < Type1 || d.Type > Type3 {
		return errs.Invalid("protection type %d isn't 1, 2 or 3", d.Type)
	}
	if d.Guard > GuardIP {
		return errs.Invalid("guard type %d is neither CRC nor IP checksum", d.Guard)
	}
	return nil
}

func (d *Domain) ref(block int64) uint32 {
	if d.Type == Type3 {
		return d.RefTag
	}
	return d.RefTag + uint32(block)
}

func (d *Domain) escapes(tag Tag) bool {
	return tag.App() == EscapeApp && (d.Type != Type3 || tag.Ref() == EscapeRef)
}

// Generate fills in the tag of a block, numbered from 0.
func (d *Domain) Generate(tag Tag, data []byte, block int64) {
	tag.Set(d.Guard.Sum(data), d.AppTag, d.ref(block))
}

// Check compares a block with its tag. Of several bad fields it reports the first of guard,
// reference tag and application tag, as mlx5 does.
func (d *Domain) Check(tag Tag, data []byte, block int64, mask Mask) (e Error, bad bool) {
	if d.escapes(tag) {
		return Error{}, false
	}
	guard, checked := tag.Guard(), mask.Bits()
	if mask&CheckGuard != 0 {
		guard = d.Guard.Sum(data)
	}
	switch {
	case (guard^tag.Guard())&uint16(checked>>48) != 0:
		e = Error{Kind: BadGuard, Expected: uint32(guard), Actual: uint32(tag.Guard())}
	case (d.ref(block)^tag.Ref())&uint32(checked) != 0:
		e = Error{Kind: BadRef, Expected: d.ref(block), Actual: tag.Ref()}
	case (d.AppTag^tag.App())&uint16(checked>>32)&^d.AppIgnore != 0:
		e = Error{Kind: BadApp, Expected: uint32(d.AppTag), Actual: uint32(tag.App())}
	default:
		return Error{}, false
	}
	e.Block = block
	e.Offset = block * int64(len(data)+TagSize)
	return e, true
}

// convert rewrites a tag of domain from as one of d. Fields on which the two agree pass through,
// so that damage stays detectable from end to end, and an escaped block stays escaped.
func (d *Domain) convert(tag Tag, from *Domain, data []byte, block int64) {
	guard, app, ref := tag.Guard(), tag.App(), tag.Ref()
	if d.Guard != from.Guard {
		guard = d.Guard.Sum(data)
	}
	if from.escapes(tag) {
		if d.Type == Type3 {
			ref = EscapeRef
		}
	} else {
		if d.AppTag != from.AppTag {
			app = d.AppTag
		}
		if d.ref(block) != from.ref(block) {
			ref = d.ref(block)
		}
	}
	tag.Set(guard, app, ref)
}
