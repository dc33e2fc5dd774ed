package wire

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"testing"
)

func sealedFlush(t *testing.T, flow *Flow, key uint32) []byte {
	flow.Set(netip.MustParseAddrPort("192.0.2.1:50000"), netip.MustParseAddrPort("192.0.2.2:4791"))
	header := AppendRETH(AppendFETH(BTHFields{Opcode: Flush, DestQP: 17}.Append(nil), PlacePersistent, SelectRange), 4096, Key(key), 8)
	datagram := make([]byte, FlushSize)
	if err := flow.Seal(datagram, header, nil, 0); err != nil || !IsFlush(datagram) {
		t.Fatal(err)
	}
	return datagram
}

func TestRxesFlushICRCCoversTheHeadersTwice(t *testing.T) {
	for key := range uint32(100) {
		standard := sealedFlush(t, new(Flow), key)
		datagram, headers := bytes.Clone(standard), standard[:FlushSize-ICRCSize]
		ToRxeICRC(datagram)
		masked := append(bytes.Repeat([]byte{0xff}, 8), 0x45, 0xff, 0, 64, 0, 0, 0x40, 0, 0xff, 17, 0xff, 0xff, 192, 0, 2, 1, 192, 0, 2, 2, 0xc3, 0x50, 0x12, 0xb7, 0, 44, 0xff, 0xff)
		masked = append(append(append(masked, headers[:4]...), 0xff), headers[5:]...)
		if got, want := binary.LittleEndian.Uint32(datagram[len(headers):]), crc32.ChecksumIEEE(append(masked, headers...)); got != want {
			t.Fatalf("got %#x, want %#x", got, want)
		}
		FromRxeICRC(datagram)
		if !bytes.Equal(datagram, standard) {
			t.Fatal("the standard ICRC did not come back")
		}
	}
}

func TestCorruptionIsAlwaysNoticed(t *testing.T) {
	for bit := range uint32(8 * FlushSize) {
		flow := new(Flow)
		datagram := sealedFlush(t, flow, 1)
		flow.Corrupt(datagram, bit)
		if _, passes := flow.Check(datagram, 0); passes {
			t.Fatalf("a flip from bit %d on passes", bit)
		}
	}
}
