package rsocket

import (
	"encoding/binary"
	"math"
	"slices"
	"syscall"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Map lets the peer's WriteAt reach memory, at an offset.
func (s *Socket) Map(memory []byte, offset uint64) error {
	if err := s.checkWritable(); err != nil {
		return err
	}
	st := s.stream
	index := slices.IndexFunc(st.mapped, func(m buffer) bool { return m.key == nil })
	if index < 0 {
		index = len(st.mapped)
		st.mapped = append(st.mapped, buffer{})
	}
	if index >= st.peer.mappings || len(memory) > math.MaxUint32 {
		return errs.New(syscall.ENOMEM, "the peer takes %d mappings, each under 4 GiB", st.peer.mappings)
	}
	key, err := st.register(memory, verbs.RemoteWrite)
	if err != nil {
		return err
	}
	st.mapped[index] = buffer{memory, key}
	st.controls = append(st.controls, control{
		kind: kindMapping, value: uint32(index),
		payload: st.mapped[index].span(0, len(memory)).append(st.peer.order().AppendUint64(nil, offset), st.peer.order()),
		address: st.peer.table.address + uint64(st.peer.table.length)*spanSize + uint64(index)*mappingSize,
	})
	st.sent++
	st.sendControls()
	return nil
}

// Unmap undoes Map.
func (s *Socket) Unmap(memory []byte) error {
	if s.stream != nil {
		for i, m := range s.stream.mapped {
			if m.key != nil && dma.Address(m.bytes) == dma.Address(memory) && len(m.bytes) == len(memory) {
				s.stream.mapped[i] = buffer{}
				return m.key.Free()
			}
		}
	}
	return errs.Invalid("the memory is not mapped")
}

// WriteAt is Send into memory that the peer has mapped. The peer is not told.
func (s *Socket) WriteAt(p []byte, offset uint64) (n int, err error) {
	if err := s.checkWritable(); err != nil {
		return 0, err
	}
	for st := s.stream; n < len(p); {
		to := st.peerMapping(offset + uint64(n))
		length := min(st.room(), len(p)-n, int(to.length))
		switch {
		case to.length == 0:
			return n, errs.Invalid("the peer has mapped nothing at offset %#x", offset+uint64(n))
		case length == 0:
			return n, syscall.EAGAIN
		}
		if err := st.write(verbs.OpWrite, p[n:n+length], to); err != nil {
			return n, err
		}
		n += length
	}
	return n, nil
}

func (st *stream) peerMapping(offset uint64) span {
	for entry := range slices.Chunk(st.table.bytes[tableSpans*spanSize:], mappingSize) {
		to, into := parseSpan(entry[8:], binary.LittleEndian), offset-binary.LittleEndian.Uint64(entry)
		if into < uint64(to.length) {
			return span{to.address + into, to.key, to.length - uint32(into)}
		}
	}
	return span{}
}
