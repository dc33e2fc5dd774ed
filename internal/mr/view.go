package mr

import (
	"slices"

	"github.com/softverbs/softverbs/internal/mr/dma"
)

// View is a range that has passed its checks. It holds only until the table next changes.
type View struct {
	key            *MKey
	offset, length uint64
}

// Key returns the key that granted the view.
func (v View) Key() *MKey { return v.key }

// Len returns the view's length.
func (v View) Len() uint64 { return v.length }

// From returns the view from an offset on.
func (v View) From(offset int) View {
	return View{v.key, v.offset + uint64(offset), v.length - uint64(offset)}
}

// First returns the view's first bytes.
func (v View) First(length int) View { return View{v.key, v.offset, uint64(length)} }

// Bytes returns the memory itself, or nil if it is not one contiguous run. Touch it only through
// package dma.
func (v View) Bytes() []byte {
	switch k := v.key; {
	case k.kind < Fast:
		return dma.At(k.host+v.offset, v.length)
	case k.kind == Indirect:
		return k.indirect.contiguous(v.offset, v.length)
	case k.signature == nil:
		if run := k.pages.run(v.offset, v.length); uint64(len(run)) == v.length {
			return run
		}
	}
	return nil
}

// Store returns the storage under the view, or nil if it is not persistent.
func (v View) Store() Store { return v.key.store }

// Gather collects the parts of one outgoing payload.
type Gather struct {
	Parts   [][]byte
	scratch []byte
}

// Reset starts the next payload.
func (g *Gather) Reset() {
	g.Parts = g.Parts[:0]
	g.scratch = g.scratch[:0]
}

// Add appends the view's bytes as they go on the wire.
func (g *Gather) Add(v View) error {
	v.notifyRead()
	if memory := v.Bytes(); memory != nil {
		g.Parts = append(g.Parts, memory)
		return nil
	}
	if v.key.kind == Fast {
		for offset, end := v.offset, v.offset+v.length; offset < end; {
			run := v.key.pages.run(offset, end-offset)
			g.Parts = append(g.Parts, run)
			offset += uint64(len(run))
		}
		return nil
	}
	used := len(g.scratch)
	g.scratch = slices.Grow(g.scratch, int(v.length))[:used+int(v.length)]
	g.Parts = append(g.Parts, g.scratch[used:])
	return v.key.scattered().ReadAt(g.scratch[used:], int64(v.offset))
}

// Write stores data, as it came off the wire, at the start of the view. If it ends a message, its
// final bytes land last.
func (v View) Write(data []byte, endsMessage bool) error {
	v.notifyWrite(data)
	switch memory := v.Bytes(); {
	case memory != nil && dma.Address(memory) == dma.Address(data):
		return nil // A link has read it into place.
	case memory != nil && endsMessage:
		return dma.Place(memory, data)
	case memory != nil:
		return dma.Copy(memory, data)
	}
	return v.key.scattered().WriteAt(data, int64(v.offset))
}
