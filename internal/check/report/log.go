package report

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"
)

// Log gathers the records of any number of processes, and keeps each mistake once. It is not safe
// for concurrent use.
type Log struct {
	// Entries holds the mistakes in the order in which they were first seen.
	Entries []*Entry

	byIdentity map[string]*Entry
	pending    map[pendingKey]*Entry
	lacking    map[string][]string
	processes  map[int]bool
}

// Entry is one mistake, as the first process to make it told it.
type Entry struct {
	Finding
	PID     int
	Program string

	// certain says that it is an error whatever else happens, and pending counts the processes in
	// which it is one unless it passes.
	certain bool
	pending int
	// seen is when News first met the entry, and told the level that it has given it.
	seen   time.Duration
	isSeen bool
	told   string
}

type pendingKey struct{ pid, number int }

// identity is the same for the same mistake at the same places, in any process.
func (f *Finding) identity() string {
	if len(f.Stacks) == 0 {
		return string(f.Kind)
	}
	return fmt.Sprint(f.Kind, f.Stacks)
}

// Add takes a record.
func (l *Log) Add(r Record) {
	if l.byIdentity == nil {
		l.byIdentity = map[string]*Entry{}
		l.pending = map[pendingKey]*Entry{}
		l.lacking = map[string][]string{}
		l.processes = map[int]bool{}
	}
	l.processes[r.PID] = true
	if r.Profile != "" && !slices.Contains(l.lacking[r.Profile], r.Lacks) {
		l.lacking[r.Profile] = append(l.lacking[r.Profile], r.Lacks)
	}
	key := pendingKey{r.PID, r.Pending}
	entry := l.pending[key]
	switch {
	case r.Finding != nil:
		entry = l.entryFor(r)
		if entry.Warning && !r.Finding.Warning {
			entry.Text = r.Finding.Text
		}
		if r.Pending != 0 {
			l.pending[key] = entry
			entry.pending++
		} else if !r.Finding.Warning {
			entry.certain = true
		}
	case entry != nil:
		delete(l.pending, key)
		entry.pending--
	default:
		return
	}
	entry.Warning = !entry.certain && entry.pending == 0
}

// settleTime is how long a pending error is kept back, since most pass at once and become warnings.
const settleTime = time.Second

// News yields the entries that are new or have changed their level, and whether each is an error that
// was yielded before and has passed. now is the time since any fixed start. With final, none is kept back.
func (l *Log) News(now time.Duration, final bool) iter.Seq2[*Entry, bool] {
	return func(yield func(*Entry, bool) bool) {
		for _, entry := range l.Entries {
			if !entry.isSeen {
				entry.isSeen = true
				entry.seen = now
			}
			isUnsettled := entry.pending > 0 && !entry.certain && now-entry.seen < settleTime
			// A wait that comes back after it has passed, as a full queue does, is told again only if it ends the run.
			isRepeat := entry.told != "" && !entry.Warning && !entry.certain
			if entry.told == entry.Level() || !final && (isUnsettled || isRepeat) {
				continue
			}
			hasPassed := entry.told != "" && entry.Warning
			entry.told = entry.Level()
			if !yield(entry, hasPassed) {
				return
			}
		}
	}
}

func (l *Log) entryFor(r Record) *Entry {
	identity := r.Finding.identity()
	if l.byIdentity[identity] == nil {
		l.byIdentity[identity] = &Entry{Finding: *r.Finding, PID: r.PID, Program: r.Program}
		l.Entries = append(l.Entries, l.byIdentity[identity])
	}
	return l.byIdentity[identity]
}

// Processes returns how many have sent a record. Each sends an empty one as it starts to be checked.
func (l *Log) Processes() int { return len(l.processes) }

// Counts returns how many entries are errors, and how many warnings.
func (l *Log) Counts() (errors, warnings int) {
	for _, entry := range l.Entries {
		if entry.Warning {
			warnings++
		} else {
			errors++
		}
	}
	return errors, warnings
}

// Portability returns a line for each profile that could not have run the program as it ran here.
func (l *Log) Portability() (lines []string) {
	for _, profile := range slices.Sorted(maps.Keys(l.lacking)) {
		lines = append(lines, Printable(fmt.Sprintf("profile %s could not have run this program, since it lacks %s", profile, strings.Join(l.lacking[profile], "; "))))
	}
	return lines
}
