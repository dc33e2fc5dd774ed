package reaper

import (
	"net/netip"
	"reflect"
	"testing"

	"golang.org/x/sys/unix"
)

type connection string

func (c connection) PendingDREQ() (from, to netip.Addr, datagram []byte) {
	return netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"), []byte(c)
}

func TestTableHoldsOnlyOpenConnections(t *testing.T) {
	table := NewTable(0)
	var err error
	if table.file, err = unix.MemfdCreate("table", unix.MFD_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	table.Update(connection("the first"))
	table.Update(connection("second"))
	table.Update(connection("last"))
	table.Forget(connection("the first"))
	table.Update(connection("third"))
	table.Forget(connection("last"))
	defer unix.Close(table.file)
	if got := parse(readTable(table.file)); len(got) != 2 || string(got[0].Datagram) != "third" || string(got[1].Datagram) != "second" || got[0].From.Next() != got[0].To {
		t.Errorf("the table holds %v", got)
	}
}

func TestAnAckIsSentFirstUnlessItIsClearedOrAbandoned(t *testing.T) {
	table := NewTable(0)
	file, err := unix.MemfdCreate("table", unix.MFD_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(file)
	table.file = file
	table.Update(connection("dreq"))
	cleared, held := table.NewAckEntry(), table.NewAckEntry()
	from, to := netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8::2")
	cleared.Store(from, to, []byte("sent"))
	cleared.Clear()
	held.Store(from, to, []byte("an older ack"))
	held.Store(from, to, []byte("ack"))
	got := parse(readTable(file))
	if len(got) != 2 || !reflect.DeepEqual(got[0], Message{from, to, []byte("ack"), true}) || got[1].IsAck {
		t.Errorf("the table holds %v", got)
	}
	table.Abandon()
	held.Store(from, to, []byte("ack"))
	if got := parse(readTable(file)); len(got) != 0 {
		t.Errorf("an abandoned table holds %v", got)
	}
}

func FuzzMessagesStayInTheirEntries(f *testing.F) {
	f.Add(append([]byte{0, 3}, make([]byte, 600)...))
	f.Fuzz(func(t *testing.T, table []byte) {
		for _, message := range parse(table) {
			if len(message.Datagram) == 0 || len(message.Datagram) > entrySize-entryHeader {
				t.Errorf("a message has %d bytes", len(message.Datagram))
			}
		}
	})
}
