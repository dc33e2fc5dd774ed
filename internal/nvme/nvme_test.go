package nvme

import (
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

// The offsets are the specification's, and agree with Linux's headers.
func TestRecordsHaveTheSpecifiedLayout(t *testing.T) {
	for _, test := range []struct {
		record  any
		size    uintptr
		offsets string
	}{
		{Command{}, CommandSize, "0 1 2 4 8 12 16 24 40 44 48 52 56 60"},
		{Completion{}, CompletionSize, "0 8 10 12 14"},
		{Range{}, RangeSize, "0 4 8"},
		{ConnectData{}, ConnectDataSize, "0 16 256 512"},
		{CMRequest{}, 32, "0 2 4 6 8"},
		{CMAccept{}, 32, "0 2"},
		{CMReject{}, 4, "0 2"},
		{IdentifyController{}, IdentifySize, "0 2 4 24 64 72 73 76 77 78 80 92 96 111 256 258 259 260 261 262 320 512 513 514 516 520 525 536 768 1792 1796 1800 1802 1803"},
		{IdentifyNamespace{}, IdentifySize, "0 8 16 24 25 26 27 28 29 30 33 99 104 120 128"},
		{DiscoveryHeader{}, DiscoveryRecordSize, "0 8 16"},
		{DiscoveryEntry{}, DiscoveryRecordSize, "0 1 2 3 4 6 8 10 32 256 512 768 769 770"},
		{SMARTLog{}, 512, "0 1 3 4 5 32 48 64 80 96 112 128 144 160 176"},
		{ErrorEntry{}, 64, "0 8 10 12 14 16 24"},
		{FirmwareLog{}, 512, "0 8"},
		{EffectsLog{}, 4096, "0 1024"},
	} {
		layout := reflect.TypeOf(test.record)
		var offsets []string
		for field := range layout.Fields() {
			if field.IsExported() {
				offsets = append(offsets, fmt.Sprint(field.Offset))
			}
		}
		if got := strings.Join(offsets, " "); got != test.offsets || layout.Size() != test.size {
			t.Errorf("%v has %d bytes, with fields at %s", layout, layout.Size(), got)
		}
	}
}

func TestCommandsEncodeAsSpecified(t *testing.T) {
	io := IO{LBA: 0x0102030405060708, Blocks: 8, Control: FUA | PRACT | CheckGuard, RefTag: 0x11223344, AppTag: 0xAABB, AppMask: 0xCCDD}
	connect := Connect{QueueID: 3, Entries: 128, Attributes: ConnectNoFlowControl, KeepAliveMillis: 5000}
	log := GetLog{Page: LogDiscovery, Offset: 1<<32 | 1024, Length: 0x20001 * 4, RetainEvent: true}
	for _, test := range []struct {
		command     Command
		start, args string // bytes 0 to 7, and from 40 on without the final zeros
		toHost      bool
	}{
		{io.Command(OpRead, 2), "0240000002000000", "0807060504030201 07000070 00000000 44332211 bbaaddcc", true},
		{connect.Command(), "7f40000001000000", "0000 0300 7f00 0400 8813", false},
		{log.Command(AllNamespaces), "02400000ffffffff", "70800000 02000000 00040000 01", true},
		{GetProperty(PropertyCAP), "7f40000004000000", "01", false},
		{SetProperty(PropertyCC, CCEnable|CCStandardSizes), "7f40000000000000", "00000000 14000000 010046", false},
		{Identify(CNSDescriptors, 1), "0640000001000000", "03", true},
		{SetFeature(FeatureQueues, QueueCounts(4)), "0940000000000000", "07000000 030003", false},
		{GetFeature(FeatureKeepAlive), "0a40000000000000", "0f", true},
		{DeallocateRanges(1, 256), "0940000001000000", "ff000000 04", false},
		{Abort(1, 2), "0840000000000000", "010002", false},
	} {
		want := test.start + strings.Repeat("00", 32) + strings.ReplaceAll(test.args, " ", "")
		want += strings.Repeat("0", 2*CommandSize-len(want))
		if got := hex.EncodeToString(Bytes(&test.command)); got != want || test.command.ToHost() != test.toHost {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	if new(io.Command(OpWrite, 1)).IO() != io || new(connect.Command()).Connect() != connect || new(log.Command(0)).GetLog() != log {
		t.Error("arguments don't read back")
	}
	if !new(connect.Command()).ToController() || new(GetProperty(PropertyVS)).ToController() {
		t.Error("a Fabrics command's direction doesn't follow its type")
	}
	if p, wide, value := new(SetProperty(PropertyCC, 1<<40)).Property(); p != PropertyCC || wide || value != 1<<40 {
		t.Error(p, wide, value)
	}
}

func TestDescriptorsEncodeAsSpecified(t *testing.T) {
	for want, sgl := range map[string]SGL{
		"0807060504030201" + "563412" + "ddccbbaa" + "4f": KeyedSGL(0x0102030405060708, 0x123456, 0xAABBCCDD, true),
		"0000000000000000" + "563412" + "ddccbbaa" + "40": KeyedSGL(0, 0x123456, 0xAABBCCDD, false),
		"1000000000000000" + "56341200" + "000000" + "01": InCapsuleSGL(16, 0x123456),
		"0010000000000000" + "56341200" + "000000" + "00": AddressSGL(4096, 0x123456),
	} {
		got := hex.EncodeToString(Bytes(&Command{Data: sgl})[24:40])
		if got != want || sgl.Length() != 0x123456 || sgl.Keyed() && sgl.Key() != 0xAABBCCDD {
			t.Errorf("got %s of length %#x, want %s", got, sgl.Length(), want)
		}
	}
}

func TestStatusIsAnErrorWhateverItsHints(t *testing.T) {
	var c Completion
	c.SetPhase(true)
	c.SetStatus(GuardCheck | DoNotRetry)
	if c.StatusPhase != 0x8505 || c.Status() != GuardCheck || c.Retryable() || !c.Phase() {
		t.Errorf("%#x", c.StatusPhase)
	}
	err := fmt.Errorf("read: %w", GuardCheck|DoNotRetry)
	if !errors.Is(err, GuardCheck) || errors.Is(err, RefCheck) || err.Error() != "read: guard check error (NVMe status 0x282)" {
		t.Error(err)
	}
	if CMInvalidQueueID != 3 || CMInvalidQueueID.Error() != "invalid queue ID" || CMStatus(77).Error() != "NVMe reject reason 77" {
		t.Error("wrong reject reasons")
	}
}

func TestCapabilitiesRegister(t *testing.T) {
	if c := MakeCAP(128, 15); c != 0x200F01007F || c.MaxEntries() != 128 || c.MinPageSize() != 4096 {
		t.Errorf("%#x", c)
	}
}

func TestNamespaceFormatReadsBack(t *testing.T) {
	var id IdentifyNamespace
	if _, ok := id.Format(); ok {
		t.Error("an inactive namespace has a format")
	}
	for _, want := range []Format{{512, 0, 0}, {512, 8, 1}, {4096, 13, 0}, {4096, 64, 3}} {
		id.SetFormat(want)
		if got, ok := id.Format(); got != want || !ok {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	if b := Bytes(&id); hex.EncodeToString(b[25:30]) != "0010011403" || hex.EncodeToString(b[128:132]) != "40000c00" {
		t.Errorf("%x, %x", b[25:30], b[128:132])
	}
}

func TestTextFieldsArePadded(t *testing.T) {
	field := make([]byte, 6)
	PutText(field, "a b")
	if string(field) != "a b   " || Text(field) != "a b" || MakeNQN(DiscoveryNQN).String() != DiscoveryNQN {
		t.Errorf("%q", field)
	}
}

func TestUUIDIsFoundAfterOtherDescriptors(t *testing.T) {
	list, want := make([]byte, IdentifySize), UUID{0: 0xAB, 15: 1}
	list[0], list[1] = 1, 8
	PutUUIDDescriptor(list[12:], want)
	if got, found := FindUUIDDescriptor(list); !found || got.String() != "ab000000-0000-0000-0000-000000000001" {
		t.Error(got, found)
	}
}

func TestCapsulesParseWithoutAllocating(t *testing.T) {
	capsule := make([]byte, CommandSize)
	allocations := testing.AllocsPerRun(10, func() {
		command, _ := Decode[Command](capsule)
		copy(capsule, Bytes(new(command.IO().Command(OpRead, 1))))
	})
	if allocations != 0 {
		t.Fatal(allocations)
	}
}

func FuzzRecords(f *testing.F) {
	f.Add(Bytes(new(Connect{Entries: 32}.Command())))
	f.Add(append([]byte{1, 255}, make([]byte, IdentifySize)...))
	f.Fuzz(func(t *testing.T, b []byte) {
		c, ok := Decode[Command](b)
		if ok != (len(b) >= CommandSize) || ok && string(Bytes(&c)) != string(b[:CommandSize]) {
			t.Fatal("the command changed")
		}
		if new(c.IO().Command(c.Opcode, 0)).IO() != c.IO() || new(c.GetLog().Command(0)).GetLog() != c.GetLog() || new(c.Connect().Command()).Connect() != c.Connect() {
			t.Fatal("arguments don't read back")
		}
		id, _ := Decode[IdentifyNamespace](b)
		if format, ok := id.Format(); ok && format.TransferSize(PRACT) < 512 {
			t.Fatal(format)
		}
		FindUUIDDescriptor(b)
	})
}
