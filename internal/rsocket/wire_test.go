package rsocket

import "testing"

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
