package monitor

import (
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/test/must"
)

func TestTotalsCountEachDeviceOnceAndOutlastIt(t *testing.T) {
	directory := t.TempDir()
	// No other test's device has this address.
	addr := netip.MustParseAddr("203.0.113.7")
	expect := func(want uint64) {
		t.Helper()
		if got := must.Get(Totals(directory))[addr]["syncs"]; got != want {
			t.Fatalf("the total is %d, not %d", got, want)
		}
	}
	must.Do(os.WriteFile(filepath.Join(directory, "counters-"+netdev.Namespace()), []byte(`{"Open":{"cut sh`), 0o600))
	for before := uint64(0); before < 20; before += 10 {
		var count atomic.Uint64
		name := NewName()
		watcher := must.Get(Serve(name, func() Device { return Device{Addr: addr.String(), Counters: Counts{"syncs": count.Load()}} }, nil))
		count.Store(3)
		expect(before + 3)
		expect(before + 3)
		must.Do(Record(directory, name, addr, Counts{"syncs": 10}))
		expect(before + 10)
		watcher.Close()
		expect(before + 10)
	}
}

func FuzzLedger(f *testing.F) {
	f.Add([]byte(`{"Open":{"a":{"Addr":"::1","Counts":{"syncs":1}},"b":null},"Closed":{"::1":null}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		l := parseLedger(text)
		l.note("a", reading{Counts: Counts{"syncs": 2}})
		l.closeAllBut(nil)
		if len(l.Open) != 0 || len(l.Closed) == 0 {
			t.Errorf("closing all leaves %+v", l)
		}
	})
}
