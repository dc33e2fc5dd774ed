package durablelog

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/rdmatest"
)

// Writers take turns, and some die in mid-append.
func TestTheLogSurvivesEveryPowerCut(t *testing.T) {
	for run := range 10 {
		last := 3
		if run == 0 {
			last += prepareAfter
		}
		simulate(t, 48<<10, rdmatest.Faults{Loss: 0.05, Reorder: 0.05}, func(r *rig) {
			var acknowledged, attempted []string
			write := func(records int) {
				w := r.writer(r.host())
				for range records {
					record := fmt.Sprint(len(attempted), strings.Repeat("x", r.Rand().IntN(1<<r.Rand().IntN(12))))
					attempted = append(attempted, record)
					if err := r.append(w, record); err != nil {
						t.Fatal(err)
					}
					acknowledged = append(acknowledged, record)
				}
				_ = w.Close()
			}
			die := func() {
				host := r.host()
				w := r.writer(host)
				attempted = append(attempted, "perhaps")
				host.Go(func() { _ = r.append(w, "perhaps") })
				r.Sleep(time.Duration(r.Rand().IntN(500)) * time.Microsecond)
				host.Crash()
			}
			err := r.file.CutEverywhere(func() {
				for _, turn := range []func(){func() { write(3) }, die, func() { write(last) }} {
					turn()
					r.Sleep(6 * time.Second)
				}
			}, func(image []byte) error {
				found, err := readAll(image)
				if err != nil {
					return err
				}
				found = slices.DeleteFunc(found, func(record string) bool { return record == "perhaps" })
				sent := slices.DeleteFunc(slices.Clone(attempted), func(record string) bool { return record == "perhaps" })
				if len(found) < len(acknowledged) || len(found) > len(sent) || !slices.Equal(found, sent[:len(found)]) {
					return fmt.Errorf("%d records were acknowledged, and the log has %.10q", len(acknowledged), found)
				}
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
		})
	}
}
