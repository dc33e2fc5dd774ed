package transport

import (
	"errors"
	"iter"
	"slices"

	"github.com/softverbs/softverbs/internal/caps"
	"github.com/softverbs/softverbs/internal/dma"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mem"
)

// payload is the data of a received packet: in the packet, or still in its sender's memory.
type payload struct {
	near []byte
	far  link.FarPayload
}

// errPayloadGone means that a far payload could not be fetched: its packet counts as lost.
var errPayloadGone = errors.New("the sender's memory is gone")

func payloadOf(p *link.Packet) payload {
	if p.Far != nil {
		return payload{far: p.Far}
	}
	return payload{near: p.Data.Payload()}
}

func (p payload) length() int {
	if p.far != nil {
		return p.far.Len()
	}
	return len(p.near)
}

// place fills a view from the payload at offset.
func (n *NIC) place(view mem.View, p payload, offset int, endsMessage bool) error {
	length := int(view.Len())
	if p.far == nil {
		return view.Write(p.near[offset:offset+length], endsMessage)
	}
	memory := view.Bytes()
	if memory == nil {
		n.bounce = slices.Grow(n.bounce[:0], length)[:length]
		if p.far.CopyTo(n.bounce, offset) != nil {
			return errPayloadGone
		}
		return view.Write(n.bounce, endsMessage)
	}
	err := p.far.CopyTo(memory, offset)
	if err != nil && !errors.Is(err, dma.ErrFault) {
		return errPayloadGone
	}
	return err
}

// slice yields the parts of a scatter list that cover length bytes from offset.
func slice(sges []SGE, offset, length uint64) iter.Seq[SGE] {
	return func(yield func(SGE) bool) {
		for _, sge := range sges {
			if length == 0 {
				return
			}
			if offset >= uint64(sge.Length) {
				offset -= uint64(sge.Length)
				continue
			}
			part := min(uint64(sge.Length)-offset, length)
			if !yield(SGE{sge.Address + offset, uint32(part), sge.Key}) {
				return
			}
			offset, length = 0, length-part
		}
	}
}

// gatherList adds part of a scatter list to the outgoing payload. Keys are checked for each
// packet, since a region can go in the middle of a message.
func (n *NIC) gatherList(domain *mem.Domain, sges []SGE, offset, length uint64) error {
	for part := range slice(sges, offset, length) {
		view, err := domain.Local(part.Key, part.Address, uint64(part.Length), 0)
		if err != nil {
			return err
		}
		if err := n.gather.Add(view); err != nil {
			return err
		}
	}
	return nil
}

// scatter places a payload in a scatter list, which the caller knows to be long enough.
func (n *NIC) scatter(domain *mem.Domain, sges []SGE, offset uint64, p payload, endsMessage bool) error {
	placed, length := 0, p.length()
	for part := range slice(sges, offset, uint64(length)) {
		view, err := domain.Local(part.Key, part.Address, uint64(part.Length), caps.LocalWrite)
		if err != nil {
			return err
		}
		if err := n.place(view, p, placed, endsMessage && placed+int(part.Length) == length); err != nil {
			return err
		}
		placed += int(part.Length)
	}
	return nil
}

// fitsMTU checks a payload's length against its place in its message.
func (qp *QP) fitsMTU(p *link.Packet, length int64, starts, ends bool) bool {
	switch {
	case length > qp.mtu && !p.Segmented:
		return false
	case ends:
		return starts || length > 0
	}
	return length > 0 && length&(qp.mtu-1) == 0
}
