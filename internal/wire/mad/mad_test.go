package mad

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"
)

// linux holds MADs that Linux 6.12 sent over rxe, without their trailing zeros.
var linux = map[string]string{
	"REQ": "01070203000000000000000200a4921300100000000000001392a400000000000000000001064269505400fffe123456" +
		"00000000000000000000130100000001000000a02d3dbea5ffff50f0ffffffff00000000000000000000ffffc0000202" +
		"00000000000000000000ffffc00002015e51e00000400088000000000000000000000000000000000000000000000000" +
		"00000000000000000000000000000000000000000040b2ab000000000000000000000000c00002020000000000000000" +
		"00000000c0000201",
	"RTU":  "01070203000000000000000200a4921300140000000000001392a40005c9c9d4",
	"DREP": "01070203000000000000000200a4921300160000000000001392a40005c9c9d4",
	"REJ":  "0107020300000000ed1dc49b058c3739001200000000000000000000058c373900000008",
	"REP": "0107020300000000dd7b33ca0504707400130000000000001592a400050470740000000000001400000000007df67900" +
		"030278e0505400fffe123456",
	"DREQ":         "01070203000000000000000200a4921500150000000000001592a4000504707405002c",
	"SIDR refusal": "0107020300000000d9e8322605661eb8001800000000000005661eb80100000000000000000000000111426e",
	"SIDR request": "01070203000000000000000200a4921900170000000000001992a400ffff00000000000001111c060040a6c700000000" +
		"0000000000000000c0000202000000000000000000000000c0000201",
}

func captured(t testing.TB, name string) []byte {
	b := make([]byte, Size)
	if _, err := hex.Decode(b, []byte(linux[name])); err != nil {
		t.Fatal(err)
	}
	return b
}

func TestLinuxMessagesAreRebuiltByteForByte(t *testing.T) {
	for name := range linux {
		want := captured(t, name)
		transaction, m, err := Parse(want)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got := Marshal(transaction, m); !bytes.Equal(got, want) {
			t.Errorf("%s:\n got %x\nwant %x", name, got, want)
		}
	}
}

func TestLinuxMessagesHaveTheExpectedFields(t *testing.T) {
	const guid = 0x505400fffe123456
	source, dest := netip.MustParseAddrPort("192.0.2.2:45739"), netip.MustParseAddr("192.0.2.1")
	req := &REQ{
		LocalID: 0x1392a400, Service: SpaceTCP.Service(17001), GUID: guid, QPN: 0x13, PSN: 0x2d3dbe,
		ResponderResources: 1, InitiatorDepth: 1, RetryCount: 5,
		RemoteResponseTimeout: 20, LocalResponseTimeout: 20, MaxRetries: 15, PKey: 0xffff, MTU: 4096,
		LocalGID: GID(source.Addr()), RemoteGID: GID(dest), FlowLabel: 0x5e51e, HopLimit: 64, AckTimeout: 17,
	}
	IPHeader{Source: source, Dest: dest}.Put(req.Private[:])
	for name, want := range map[string]Message{
		"REQ": req,
		"REP": &REP{
			IDs: IDs{0x1592a400, 0x05047074}, GUID: guid, QPN: 0x14, PSN: 0x7df679,
			ResponderResources: 3, InitiatorDepth: 2, AckDelay: 15, RNRRetryCount: 7,
		},
		"REJ":          &REJ{IDs: IDs{0, 0x058c3739}, Subject: AboutREQ, Reason: ReasonNoListener},
		"DREQ":         &DREQ{IDs: IDs{0x1592a400, 0x05047074}, RemoteQPN: 0x05002c},
		"SIDR refusal": &SIDRREP{RequestID: 0x05661eb8, Status: SIDRNoListener, Service: SpaceUDP.Service(17006)},
	} {
		if _, got, _ := Parse(captured(t, name)); !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
		}
	}
}

func TestFieldsThatTheCapturesLeaveZeroAreInPlace(t *testing.T) {
	for _, c := range []struct {
		message Message
		offset  int
		want    string
	}{
		{&REQ{ResponderResources: 1, InitiatorDepth: 2}, 35, "0100000002"},
		{&REQ{Transport: UC, FlowControl: true}, 43, "03"},
		{&REQ{MTU: 1024, SRQ: true, HopLimit: 1}, 50, "300800000000"},
		{&REQ{TrafficClass: 0x68, HopLimit: 1}, 92, "680108"},
		{&REP{FlowControl: true, SRQ: true}, 26, "0110"},
		{&MRA{Subject: AboutREP, Timeout: 24}, 8, "40c0"},
		{&REJ{Subject: AboutOther, Reason: ReasonTimeout, GUID: 0x0102030405060708}, 8, "801000040102030405060708"},
		{&REJ{Reason: ReasonInvalidMTU, MTU: 1024}, 8, "0002001a30"},
		{&REJ{Private: [148]byte{0: 1}}, 84, "01"},
		{&SIDRREP{QPN: 0x123456, QKey: 0x01234567}, 8, "12345600000000000000000001234567"},
		{&SIDRREP{Private: [136]byte{0: 1}}, 96, "01"},
		{&Keepalive{IDs: IDs{1 << 24, 2 << 24}, Kind: KeepaliveGone}, 0, "01000000020000008000736f667476657262730103"},
	} {
		b := Marshal(0, c.message)
		if got := hex.EncodeToString(b[HeaderSize+c.offset:][:len(c.want)/2]); got != c.want {
			t.Errorf("%T at %d: got %s, want %s", c.message, c.offset, got, c.want)
		}
		if _, back, _ := Parse(b); !reflect.DeepEqual(back, c.message) {
			t.Errorf("got %+v back from %+v", back, c.message)
		}
	}
}

func TestOtherDatagramsAreRefused(t *testing.T) {
	for _, offset := range []int{0, 1, 2, 3, 16} {
		b := captured(t, "RTU")
		b[offset]++
		if _, _, err := Parse(b); !errors.Is(err, ErrUnsupported) {
			t.Errorf("with byte %d changed: %v", offset, err)
		}
	}
	if _, _, err := Parse(captured(t, "RTU")[:Size-1]); err == nil || errors.Is(err, ErrUnsupported) {
		t.Errorf("a short MAD: %v", err)
	}
}

func TestIPHeaderCarriesBothFamilies(t *testing.T) {
	for _, pair := range [][2]string{{"192.0.2.2:1", "192.0.2.1"}, {"[2001:db8::2]:65535", "2001:db8::1"}} {
		want := IPHeader{netip.MustParseAddrPort(pair[0]), netip.MustParseAddr(pair[1])}
		b := bytes.Repeat([]byte{0xff}, IPHeaderSize)
		want.Put(b)
		if got, err := ParseIPHeader(b); got != want || err != nil {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
	for _, bad := range [][]byte{{0, 0x40}, append([]byte{1, 0x40}, make([]byte, 34)...), make([]byte, 36)} {
		if _, err := ParseIPHeader(bad); err == nil {
			t.Errorf("%x was accepted", bad)
		}
	}
}

func checkStable(t *testing.T, b []byte) {
	if header, err := ParseIPHeader(b); err == nil {
		again := make([]byte, IPHeaderSize)
		header.Put(again)
		if back, _ := ParseIPHeader(again); back != header {
			t.Fatalf("%v became %v", header, back)
		}
	}
	transaction, m, err := Parse(b)
	if err != nil {
		return
	}
	if again, back, err := Parse(Marshal(transaction, m)); err != nil || again != transaction || !reflect.DeepEqual(back, m) {
		t.Fatalf("%+v became %+v, %v", m, back, err)
	}
}

func TestRandomBodiesSurviveEncodingAgain(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	for i := range 2000 {
		b := Marshal(uint64(i), &RTU{})
		b[17] = byte(attrREQ + i%9)
		_, _ = random.Read(b[HeaderSize:])
		checkStable(t, b)
	}
}

func FuzzParse(f *testing.F) {
	for name := range linux {
		f.Add(captured(f, name))
	}
	f.Add(Marshal(1, &Keepalive{Kind: KeepaliveAsk}))
	f.Add(captured(f, "REQ")[HeaderSize+140:])
	f.Fuzz(checkStable)
}
