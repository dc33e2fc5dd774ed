package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"strings"
	"testing"
	"time"
)

func decode(t testing.TB, text string) Packet {
	t.Helper()
	p, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestHeadersHaveTheSpecifiedLayout(t *testing.T) {
	const address, key = 0x0102030405060708, 0xa1a2a3a4
	for want, got := range map[string][]byte{
		"0a f0 ffff 00 123456 80 abcdef":                              BTHFields{WriteOnly, true, true, 3, 0xff123456, 0xffabcdef, 0}.Append(nil),
		"11 40 ffff 00 000012 00 000001":                              BTHFields{Opcode: Acknowledge, DestQP: 0x12, PSN: 1}.Append(nil),
		"81 00 ffff 40 000118 00 000000":                              BTHFields{Opcode: CNP, DestQP: 0x118}.Append(nil),
		"0102030405060708 a1a2a3a4 00000100":                          AppendRETH(nil, address, key, 256),
		"0102030405060708 a1a2a3a4 0000000000000005 0000000000000009": AppendAtomicETH(nil, address, key, 5, 9),
		"62 000007":          AppendAETH(nil, NakAccess, 0xff000007),
		"00000012":           AppendFETH(nil, PlacePersistent, SelectRegion),
		"80010000 00 000001": AppendDETH(nil, ManagementQKey, 0xff000001),
	} {
		if !bytes.Equal(got, decode(t, want)) {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}

func TestAccessorsFindTheirFields(t *testing.T) {
	write := decode(t, "0b b0 ffff c0 123456 80 abcdef 0102030405060708 a1a2a3a4 00000001 cafef00d 77 000000")
	flush := decode(t, "1c 00 7fff 00 000001 00 000002 00000012 0102030405060708 a1a2a3a4 00000100")
	swap := decode(t, "13 00 ffff 00 000001 00 000002 0102030405060708 a1a2a3a4 0000000000000005 0000000000000009")
	answer := decode(t, "12 00 ffff 00 000001 00 000002 1f 000007 1112131415161718")
	datagram := decode(t, "65 00 ffff 00 000001 00 000002 80010000 ff 000009 0badf00d 01020304")
	for _, p := range []Packet{write, flush, swap, answer, datagram} {
		if err := p.Validate(); err != nil {
			t.Fatalf("%x: %v", p, err)
		}
	}
	bth := write.BTH()
	for field, right := range map[string]bool{
		"BTH flags":   bth.Solicited() && bth.AckRequest() && !flush.BTH().Solicited() && !flush.BTH().AckRequest(),
		"BTH numbers": bth.Opcode() == WriteOnlyImmediate && bth.Pad() == 3 && bth.DestQP() == 0x123456 && bth.PSN() == 0xabcdef,
		"RETH":        write.RETH().Address() == 0x0102030405060708 && write.RETH().RKey() == 0xa1a2a3a4 && write.RETH().Length() == 1,
		"immediate":   write.Immediate() == 0xcafef00d && datagram.Immediate() == 0x0badf00d,
		"payload":     string(write.Payload()) == "\x77" && string(datagram.Payload()) == "\x01\x02\x03\x04" && len(flush.Payload()) == 0,
		"FETH":        flush.FETH().Placement() == PlacePersistent && flush.FETH().Selectivity() == SelectRegion,
		"FLUSH RETH":  flush.RETH().Address() == 0x0102030405060708 && flush.RETH().Length() == 256,
		"atomic word": swap.AtomicETH().Address() == 0x0102030405060708 && swap.AtomicETH().RKey() == 0xa1a2a3a4,
		"operands":    swap.AtomicETH().SwapOrAdd() == 5 && swap.AtomicETH().Compare() == 9,
		"AETH":        answer.AETH().Syndrome() == Ack && answer.AETH().MSN() == 7 && answer.AtomicAck() == 0x1112131415161718,
		"DETH":        datagram.DETH().QKey() == ManagementQKey && datagram.DETH().SourceQP() == 9 && datagram.BTH().Opcode().Service() == UD,
	} {
		if !right {
			t.Error("misread:", field)
		}
	}
}

func TestOpcodesHaveTheSpecifiedHeaders(t *testing.T) {
	want := [256]int{
		12, 12, 12, 16, 12, 16, 28, 12, 12, 16, 28, 32, 28, 16, 12, 16, 16, 16, 24, 40, 40,
		0x16: 16, 16, 0x1c: 32, 28,
		0x20: 12, 12, 12, 16, 12, 16, 28, 12, 12, 16, 28, 32,
		0x64: 20, 24, 0x81: 12,
		0xa0: 16, 16, 16, 20, 16, 20, 32, 16, 16, 20, 32, 36, 32, 16, 12, 16, 16, 16, 24, 44, 44,
		0xb6: 20, 20,
	}
	for number, size := range want {
		opcode := Opcode(number)
		named := !strings.HasPrefix(opcode.String(), "opcode")
		if opcode.HeaderSize() != size || size > MaxHeaderSize || named != (size > 0) || (opcode.Traits() != 0) != named {
			t.Errorf("%v: %d bytes of headers, want %d; traits %#x", opcode, opcode.HeaderSize(), size, opcode.Traits())
		}
		if !named || opcode == CNP {
			continue
		}
		says := func(word string) bool { return strings.Contains(opcode.String(), word) }
		for trait, want := range map[Traits]bool{
			Starts: !says("MIDDLE") && !says("LAST"), Ends: !says("MIDDLE") && !says("FIRST"),
			IsSend: says("SEND"), IsWrite: says("C WRITE ") && !says("ATOMIC"), IsResponse: says("RESPONSE") || says("ACKNOWLEDGE"),
			HasImmediate: says("immediate"), HasInvalidate: says("invalidate"), HasPayload: says("SEND") || says("WRITE") || says("RESPONSE"),
		} {
			if (opcode.Traits()&trait != 0) != want {
				t.Errorf("%v: trait %#x should be %v", opcode, trait, want)
			}
		}
	}
}

func TestValidateNamesTheFault(t *testing.T) {
	for text, want := range map[string]error{
		"":                                               ErrTruncated,
		"04 00 ffff 00000001 000000":                     ErrTruncated,
		"04 10 ffff 00000001 00000000":                   ErrTruncated,
		"0a 00 ffff 00000001 00000000 0000":              ErrTruncated,
		"04 01 ffff 00000001 00000000":                   ErrVersion,
		"04 00 8001 00000001 00000000":                   ErrPartition,
		"15 00 ffff 00000001 00000000":                   ErrOpcode,
		"2c 00 ffff 00000001 00000000":                   ErrOpcode,
		"11 00 ffff 00000001 00000000 1f000000 00000000": ErrPayload,
		"04 00 7fff 00000001 00000000":                   nil,
	} {
		if err := decode(t, text).Validate(); !errors.Is(err, want) {
			t.Errorf("%s: %v, want %v", text, err, want)
		}
	}
}

func TestTimesMatchTheSpecifiedTables(t *testing.T) {
	for code, tens := range []time.Duration{
		65536, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192,
		256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192, 12288, 16384, 24576, 32768, 49152,
	} {
		if s := NakRNR | Syndrome(code); s.RNRDelay() != tens*10*time.Microsecond || !s.IsRNR() || s.IsAck() {
			t.Errorf("RNR code %d: %v", code, s.RNRDelay())
		}
	}
	if !Ack.IsAck() || !Syndrome(0).IsAck() || NakSequence.IsAck() || NakSequence.IsRNR() {
		t.Error("an ACK or NAK is misjudged")
	}
	if Timeout(0) != 4096 || Timeout(14) != 67108864 || Timeout(31) != 8796093022208 {
		t.Error(Timeout(0), Timeout(14), Timeout(31))
	}
}

func TestPSNsWrapAndPayloadsPad(t *testing.T) {
	for _, base := range []PSN{0, 1, 1 << 23, mask24} {
		for _, distance := range []int64{0, 1, -1, 1<<23 - 1, -1 << 23} {
			if got := base.Add(distance).Sub(base); got != distance {
				t.Errorf("%d from %#x: %d", distance, base, got)
			}
		}
	}
	for size, want := range []int{0, 3, 2, 1, 0, 3} {
		if Padding(size) != want {
			t.Errorf("%d bytes: padding %d", size, Padding(size))
		}
	}
}

// reencode rebuilds a valid packet's extension headers from its accessors.
func reencode(b []byte, p Packet) []byte {
	traits := p.BTH().Opcode().Traits()
	if traits&HasDETH != 0 {
		b = AppendDETH(b, p.DETH().QKey(), p.DETH().SourceQP())
		b[4] = p.DETH()[4] // reserved
	}
	if traits&HasXRCETH != 0 {
		b = AppendXRCETH(b, p.XRCETH().SRQ())
		b[0] = p.XRCETH()[0] // reserved
	}
	if traits&HasFETH != 0 {
		b = AppendFETH(b, p.FETH().Placement(), p.FETH().Selectivity())
		be.PutUint32(b, be.Uint32(b)|be.Uint32(p.FETH())&^0x3f) // reserved
	}
	if traits&HasRETH != 0 {
		b = AppendRETH(b, p.RETH().Address(), p.RETH().RKey(), p.RETH().Length())
	}
	if traits&HasAtomicETH != 0 {
		h := p.AtomicETH()
		b = AppendAtomicETH(b, h.Address(), h.RKey(), h.SwapOrAdd(), h.Compare())
	}
	if traits&HasAETH != 0 {
		b = AppendAETH(b, p.AETH().Syndrome(), p.AETH().MSN())
	}
	if traits&HasAtomicAck != 0 {
		b = be.AppendUint64(b, p.AtomicAck())
	}
	if traits&(HasImmediate|HasInvalidate) != 0 {
		b = be.AppendUint32(b, p.Immediate())
	}
	return append(b, p.Payload()...)
}

func TestParsingDoesNotAllocate(t *testing.T) {
	p, buffer := Packet(append(BTHFields{Opcode: WriteOnlyImmediate}.Append(nil), make([]byte, 40)...)), make([]byte, 0, 64)
	if allocations := testing.AllocsPerRun(100, func() {
		if p.Validate() != nil || len(reencode(buffer, p)) != 40 {
			t.Fatal("misparsed")
		}
	}); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func FuzzPacket(f *testing.F) {
	for number := range 256 {
		if opcode := Opcode(number); opcode.HeaderSize() > 0 {
			f.Add(append(BTHFields{Opcode: opcode}.Append(nil), "0123456789abcdefghijklmnopqrstuv"[:opcode.HeaderSize()-BTHSize]...))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p := Packet(data[:len(data):len(data)])
		if p.Validate() != nil {
			return
		}
		if got, want := reencode(nil, p), data[BTHSize:len(data)-p.BTH().Pad()]; !bytes.Equal(got, want) {
			t.Errorf("read %x from %x", got, want)
		}
	})
}
