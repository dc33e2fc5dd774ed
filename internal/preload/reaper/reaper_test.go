package reaper

import (
	"io"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

type connection string

func (c connection) PendingDREQ() (netip.Addr, []byte) {
	return netip.MustParseAddr("192.0.2.2"), []byte(c)
}

func TestWillHoldsOnlyOpenConnections(t *testing.T) {
	w := NewTable(netip.AddrPort{})
	var err error
	if w.file, err = unix.MemfdCreate("will", unix.MFD_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	w.Update(connection("the first"))
	w.Update(connection("second"))
	w.Update(connection("last"))
	w.Forget(connection("the first"))
	w.Update(connection("third"))
	w.Forget(connection("last"))
	will, _ := io.ReadAll(os.NewFile(uintptr(w.file), "will"))
	if got := parse(will); len(got) != 2 || string(got[0].Datagram) != "third" || string(got[1].Datagram) != "second" || !got[0].To.Is4() {
		t.Errorf("the will holds %q", got)
	}
}

func FuzzMessagesStayInTheirEntries(f *testing.F) {
	f.Add(append([]byte{0, 3}, make([]byte, 600)...))
	f.Fuzz(func(t *testing.T, will []byte) {
		for _, message := range parse(will) {
			if len(message.Datagram) == 0 || len(message.Datagram) > entrySize-entryHeader {
				t.Errorf("a message has %d bytes", len(message.Datagram))
			}
		}
	})
}
