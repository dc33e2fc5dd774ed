package durablelog

import (
	"flag"
	"runtime"
	"testing"
	"time"

	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

var usualRecords = flag.Int("records", 200, "how many records the scale test starts from")

// Only memory is asserted here; -v shows the times.
func TestTenTimesTheRecordsCostTenTimesAsMuch(t *testing.T) {
	cost := func(records int) (bytesEach uint64) {
		simulate(t, int(SizeFor(int64(records), 8)), rdmatest.Faults{}, func(r *rig) {
			var before, after runtime.MemStats
			w, start := r.writer(r.host()), time.Now()
			runtime.ReadMemStats(&before)
			for range records {
				if err := r.append(w, "a record"); err != nil {
					t.Fatal(err)
				}
			}
			if found := must.Get(readAll(r.file.Bytes())); len(found) != records {
				t.Fatalf("%d of %d records are there", len(found), records)
			}
			runtime.ReadMemStats(&after)
			bytesEach = (after.TotalAlloc - before.TotalAlloc) / uint64(records)
			t.Logf("%d records: %v and %d bytes each", records, time.Since(start)/time.Duration(records), bytesEach)
		})
		return bytesEach
	}
	if cost(*usualRecords)*3/2 < cost(10**usualRecords) {
		t.Error("the cost grows faster than the records")
	}
}
