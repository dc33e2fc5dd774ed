package monitor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/netdev"
)

// A card's counters outlast the programs that use it, and scripts subtract one reading from the next.
// So each network namespace has a ledger: a file with the last counts that each device is known to
// have had. A process that is killed keeps those of the last reading.

// Counts holds counters by name.
type Counts map[string]uint64

func (c Counts) add(more Counts) {
	for name, count := range more {
		c[name] += count
	}
}

type reading struct {
	Addr   netip.Addr
	Counts Counts
}

type ledger struct {
	// Open has the devices by the names of their sockets. Closed has the sums of those that have gone.
	Open   map[string]reading
	Closed map[netip.Addr]Counts
}

// Record notes the counts of a device that still answers at its name.
func Record(directory, name string, addr netip.Addr, counts Counts) error {
	_, err := updateLedger(directory, map[string]reading{name: {addr, counts}})
	return err
}

// Totals returns the counts of all devices that Ask would return now or would have returned before,
// summed by their first address. They never fall.
func Totals(directory string) (map[netip.Addr]Counts, error) {
	devices, err := Ask(nil)
	if err != nil {
		return nil, err
	}
	readings := map[string]reading{}
	for _, s := range devices {
		if addr, err := netip.ParseAddr(s.Addr); err == nil {
			readings[s.name] = reading{addr, s.Counters}
		}
	}
	l, err := updateLedger(directory, readings)
	if err != nil {
		return nil, err
	}
	l.closeAllBut(nil)
	return l.Closed, nil
}

// note takes in a reading, which another process may have overtaken.
func (l *ledger) note(name string, latest reading) {
	merged := Counts{}
	merged.add(l.Open[name].Counts)
	for counter, count := range latest.Counts {
		merged[counter] = max(merged[counter], count)
	}
	l.Open[name] = reading{latest.Addr, merged}
}

func (l *ledger) closeAllBut(live []string) {
	for name, last := range l.Open {
		if slices.Contains(live, name) {
			continue
		}
		if l.Closed[last.Addr] == nil {
			l.Closed[last.Addr] = Counts{}
		}
		l.Closed[last.Addr].add(last.Counts)
		delete(l.Open, name)
	}
}

// parseLedger starts afresh if a writer was killed halfway.
func parseLedger(text []byte) *ledger {
	l := new(ledger)
	if json.Unmarshal(text, l) != nil || l.Open == nil || l.Closed == nil {
		return &ledger{map[string]reading{}, map[netip.Addr]Counts{}}
	}
	return l
}

func updateLedger(directory string, readings map[string]reading) (*ledger, error) {
	file, err := fds.OpenFile(filepath.Join(directory, "counters-"+netdev.Namespace()), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = fds.CloseFile(file) }()
	if err := lock(file); err != nil {
		return nil, err
	}
	text, readErr := io.ReadAll(file)
	live, listErr := liveNames()
	if err := errors.Join(readErr, listErr); err != nil {
		return nil, err
	}
	l := parseLedger(text)
	for name, latest := range readings {
		// A device that has gone since it was read may be among the closed ones already.
		if slices.Contains(live, name) {
			l.note(name, latest)
		}
	}
	l.closeAllBut(live)
	text, _ = json.Marshal(l) // These types always encode.
	_, err = file.WriteAt(text, 0)
	return l, errors.Join(err, file.Truncate(int64(len(text))))
}

// lock gives up on a holder that may be stopped.
func lock(file *os.File) error {
	for deadline := time.Now().Add(answerTimeout); ; time.Sleep(time.Millisecond) {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || time.Now().After(deadline) {
			return fmt.Errorf("lock %s: %w", file.Name(), err)
		}
	}
}
