package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/dma"
)

var testEndpoints = [][2]netip.AddrPort{
	{netip.MustParseAddrPort("192.0.2.1:49152"), netip.MustParseAddrPort("198.51.100.7:4791")},
	{netip.MustParseAddrPort("[2001:db8::1]:0"), netip.MustParseAddrPort("[2001:db8:5::77]:4791")},
}

func randomBytes(random *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(random.Uint32())
	}
	return b
}

// specifiedICRC follows the specification word for word.
func specifiedICRC(ends [2]netip.AddrPort, packet []byte, id uint16) uint32 {
	udpLength := UDPHeaderSize + len(packet) + ICRCSize
	ip := AppendIP(nil, ends[0].Addr(), ends[1].Addr(), 0x2e, 9, id, udpLength)
	masked := []int{1, 8, 10, 11}
	if len(ip) == IPv6HeaderSize {
		ip[0] |= 0x0f
		masked = []int{1, 2, 3, 7}
	}
	all := append(AppendUDP(ip, ends[0].Port(), ends[1].Port(), udpLength), packet...)
	for _, at := range append(masked, len(ip)+6, len(ip)+7, len(ip)+UDPHeaderSize+4) {
		all[at] = 0xff
	}
	return crc32.ChecksumIEEE(append(bytes.Repeat([]byte{0xff}, 8), all...))
}

func TestCapturedFramesPassWithoutTheirID(t *testing.T) {
	text, err := os.ReadFile("../../../shared/vectors/frames.txt")
	if err != nil {
		t.Skip("the captured frames are not beside the repository:", err)
	}
	frames := 0
	for line := range strings.Lines(string(text)) {
		name, encoded, found := strings.Cut(strings.TrimSpace(line), " ")
		if !found || name == "#" {
			continue
		}
		frame, err := hex.DecodeString(encoded)
		if err != nil {
			t.Fatal(name, err)
		}
		ip, udp, datagram := frame[14:34], frame[34:42], frame[42:]
		src, dst, want := netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:])), be.Uint16(ip[4:])
		var flow Flow
		flow.Set(netip.AddrPortFrom(src, be.Uint16(udp)), netip.AddrPortFrom(dst, be.Uint16(udp[2:])))
		if id, ok := flow.Check(datagram, 0); !ok || id != want {
			t.Errorf("%s: ID %#x, %v; want %#x", name, id, ok, want)
		}
		if err := Packet(datagram[:len(datagram)-ICRCSize]).Validate(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		length := len(udp) + len(datagram)
		got := AppendUDP(AppendIP(nil, src, dst, ip[1], ip[8], want, length), be.Uint16(udp), UDPPort, length)
		if !bytes.Equal(got, frame[14:42]) {
			t.Errorf("%s: headers %x, want %x", name, got, frame[14:42])
		}
		frames++
	}
	if frames == 0 {
		t.Error("no frames")
	}
}

func TestIPv6HeaderLayout(t *testing.T) {
	got := hex.EncodeToString(AppendIP([]byte{0xaa}, netip.MustParseAddr("fe80::1"), netip.MustParseAddr("ff02::2"), 0xb9, 7, 99, 300))
	if want := "aa6b900000012c1107fe800000000000000000000000000001ff020000000000000000000000000002"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSealFollowsTheSpecificationAndCheckFindsTheID(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var flow Flow
	for round := range 3000 {
		ends, id := testEndpoints[random.IntN(2)], uint16(random.Uint32())
		longest := []int{40, 600, 4097, 20000}
		payload := randomBytes(random, random.IntN(longest[round%4]))
		header := BTHFields{Pad: uint8(random.IntN(4)), PSN: PSN(random.Uint32())}.Append(nil)
		header = append(header, randomBytes(random, 4*random.IntN(8))...)
		cut := random.IntN(len(payload) + 1)
		parts := [][]byte{payload[:cut], nil, payload[cut:]}
		want := slices.Concat(header, payload, make([]byte, BTH(header).Pad()))
		want = le.AppendUint32(want, specifiedICRC(ends, want, id))

		flow.Set(ends[0], ends[1])
		got := randomBytes(random, SealedSize(header, parts))
		if err := flow.Seal(got, header, parts, id); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("round %d: %v\n got %x\nwant %x", round, err, got, want)
		}
		for _, predicted := range []uint16{id, 0, ^id} {
			if found, ok := flow.Check(got, predicted); !ok || ends[0].Addr().Is4() && found != id {
				t.Fatalf("round %d: ID %#x, %v; want %#x", round, found, ok, id)
			}
		}
	}
}

func TestCheckRefusesAFlippedBitOrATranslatedAddress(t *testing.T) {
	for _, ends := range testEndpoints {
		var flow Flow
		flow.Set(ends[0], ends[1])
		datagram := randomBytes(rand.New(rand.NewPCG(3, 4)), 272)
		flow.Reseal(datagram, 7)
		for bit := range 8 * len(datagram) {
			datagram[bit/8] ^= 1 << (bit % 8)
			const congestionByte = 4
			if _, ok := flow.Check(datagram, 7); ok != (bit/8 == congestionByte) {
				t.Errorf("%v: with bit %d flipped, the check gave %v", ends, bit, ok)
			}
			datagram[bit/8] ^= 1 << (bit % 8)
		}
		for _, src := range []netip.AddrPort{netip.AddrPortFrom(ends[0].Addr(), 1234), netip.AddrPortFrom(ends[0].Addr().Next(), ends[0].Port())} {
			flow.Set(src, ends[1])
			if _, ok := flow.Check(datagram, 7); ok {
				t.Errorf("a packet from %v passed as from %v", ends[0], src)
			}
		}
	}
}

func TestFastAndPortableCRCAgree(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	data := randomBytes(random, 1200)
	for size := range 1100 {
		src, start := data[size%61:][:size], random.Uint32()
		want := portableUpdate(start, src)
		if got := crcUpdate(start, src); got != want {
			t.Fatalf("%d bytes: %#x, want %#x", size, got, want)
		}
		for _, copier := range []func(uint32, []byte, []byte) uint32{crcCopy, portableCopy} {
			dst := make([]byte, size+64)
			got := copier(start, dst[32:32+size], src)
			if got != want || !bytes.Equal(dst, slices.Concat(make([]byte, 32), src, make([]byte, 32))) {
				t.Fatalf("copying %d bytes: %#x, want %#x; copy %x", size, got, want, dst)
			}
		}
	}
}

func TestSealReportsAFaultAndReadsNoFurtherThanThePayload(t *testing.T) {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 2*page, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	if err := unix.Mprotect(memory[page:], unix.PROT_NONE); err != nil {
		t.Fatal(err)
	}
	var flow Flow
	flow.Set(testEndpoints[0][0], testEndpoints[0][1])
	header := BTHFields{}.Append(nil)
	for _, size := range []int{1, 15, 16, 100, 128, 1024} {
		for beyond, want := range []error{nil, dma.ErrFault} {
			payload := [][]byte{memory[page+beyond-size:][:size]}
			if err := flow.Seal(make([]byte, SealedSize(header, payload)), header, payload, 0); !errors.Is(err, want) {
				t.Errorf("%d bytes, %d unreadable: %v", size, beyond, err)
			}
		}
	}
}

// Under the race detector this also shows that it doesn't see the reads.
func TestSealHoldsWhileThePayloadChanges(t *testing.T) {
	payload, done := make([]byte, 1001), make(chan struct{})
	go func() {
		defer close(done)
		for i := range 200 * len(payload) {
			payload[i%len(payload)]++
		}
	}()
	var flow Flow
	flow.Set(testEndpoints[1][0], testEndpoints[1][1])
	header, parts := BTHFields{Pad: 3}.Append(nil), [][]byte{payload}
	datagram := make([]byte, SealedSize(header, parts))
	for range 2000 {
		err := flow.Seal(datagram, header, parts, 0)
		if _, ok := flow.Check(datagram, 0); err != nil || !ok {
			t.Fatal("the ICRC is not that of the bytes sent:", err)
		}
	}
	<-done
}

func TestICRCDoesNotAllocate(t *testing.T) {
	var flow Flow
	header, payload := BTHFields{}.Append(nil), [][]byte{make([]byte, 1000)}
	datagram := make([]byte, SealedSize(header, payload))
	if allocations := testing.AllocsPerRun(100, func() {
		for _, ends := range testEndpoints {
			flow.Set(ends[0], ends[1])
			_ = flow.Seal(datagram, header, payload, 9)
			flow.Check(datagram, 0)
		}
	}); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func FuzzCheck(f *testing.F) {
	f.Add(make([]byte, 20), uint16(3), false)
	f.Add([]byte{1}, uint16(0), true)
	f.Fuzz(func(t *testing.T, datagram []byte, predicted uint16, ipv6 bool) {
		ends := testEndpoints[0]
		if ipv6 {
			ends = testEndpoints[1]
		}
		var flow Flow
		flow.Set(ends[0], ends[1])
		end := len(datagram) - ICRCSize
		if id, ok := flow.Check(datagram, predicted); ok && specifiedICRC(ends, datagram[:end], id) != le.Uint32(datagram[end:]) {
			t.Fatalf("passed with ID %#x, which doesn't fit", id)
		}
		if end >= BTHSize {
			datagram = le.AppendUint32(datagram[:end:end], specifiedICRC(ends, datagram[:end], 0x1234))
			if _, ok := flow.Check(datagram, predicted); !ok {
				t.Fatal("refused a right ICRC")
			}
		}
	})
}

func BenchmarkICRC(b *testing.B) {
	var flow Flow
	flow.Set(testEndpoints[0][0], testEndpoints[0][1])
	for name, size := range map[string]int{"8B": 8, "4KiB": 4096} {
		header, payload := BTHFields{}.Append(nil), [][]byte{make([]byte, size)}
		datagram := make([]byte, SealedSize(header, payload))
		flow.Reseal(datagram, 5)
		for step, work := range map[string]func(){
			"seal":     func() { _ = flow.Seal(datagram, header, payload, 5) },
			"check":    func() { flow.Check(datagram, 5) },
			"solve":    func() { flow.Check(datagram, 0) },
			"portable": func() { portableUpdate(0, datagram) },
		} {
			b.Run(name+"/"+step, func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					work()
				}
			})
		}
	}
}
