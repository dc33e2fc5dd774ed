package rsocket

import (
	"encoding/binary"
	"testing"
)

func FuzzHelloSurvivesARoundTrip(f *testing.F) {
	f.Add(hello{credits: 384, mappings: 3, table: span{0x1000, 7, 2}, ring: span{0x2000, 9, 65536}}.marshal())
	f.Fuzz(func(t *testing.T, data []byte) {
		h, ok := parseHello(data)
		h.bigEndian, h.mappings = false, min(h.mappings, exactMappings) // as ours always are
		if again, _ := parseHello(h.marshal()); ok && again != h {
			t.Errorf("%+v became %+v", h, again)
		}
	})
}

func FuzzAWriteStaysInsideThePeersMapping(f *testing.F) {
	entry := span{0x1000, 7, 50}.append(binary.LittleEndian.AppendUint64(nil, 100), binary.LittleEndian)
	for _, offset := range []uint64{99, 100, 149, 150} {
		f.Add(entry, offset)
	}
	f.Fuzz(func(t *testing.T, entry []byte, offset uint64) {
		table := make([]byte, tableSpans*spanSize+mappingSize)
		mapping := table[tableSpans*spanSize:]
		copy(mapping, entry)
		start, whole := binary.LittleEndian.Uint64(mapping), parseSpan(mapping[8:], binary.LittleEndian)
		to := (&stream{table: buffer{bytes: table}}).peerMapping(offset)
		if inside := offset-start < uint64(whole.length); inside != (to.length > 0) {
			t.Fatalf("offset %d of %+v at %d gave %+v", offset, whole, start, to)
		}
		sameEnd := to.address+uint64(to.length) == whole.address+uint64(whole.length)
		if to.length > 0 && (to.key != whole.key || to.address-whole.address != offset-start || !sameEnd) {
			t.Errorf("offset %d of %+v at %d gave %+v", offset, whole, start, to)
		}
	})
}
