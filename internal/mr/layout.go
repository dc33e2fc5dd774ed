package mr

import (
	"fmt"
	"sort"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Entry is part of another key's memory, in an indirect key's layout.
type Entry struct {
	Key     wire.Key
	Address uint64
	Length  uint32
	// Skip is the gap between the entry's bytes in one round and in the next.
	Skip uint32
}

// Layout is the memory of an indirect key: its entries end to end, for a number of rounds.
type Layout struct {
	entries []Entry
	// ends holds where each entry ends in a round.
	ends   []uint64
	length uint64
}

// NewLayout keeps entries. A list has one round, and an interleaved layout has any number.
func NewLayout(entries []Entry, rounds uint32) *Layout {
	l := &Layout{entries: entries, ends: make([]uint64, len(entries))}
	var end uint64
	for i, entry := range entries {
		end += uint64(entry.Length)
		l.ends[i] = end
	}
	l.length = end * uint64(rounds)
	return l
}

// Len returns the length of all rounds.
func (l *Layout) Len() uint64 { return l.length }

// locate finds the bytes at an offset that is within the layout, as far as they run in one entry.
func (l *Layout) locate(offset uint64) (key wire.Key, address, length uint64) {
	perRound := l.ends[len(l.ends)-1]
	round, at := offset/perRound, offset%perRound
	i := sort.Search(len(l.ends), func(i int) bool { return l.ends[i] > at })
	entry := l.entries[i]
	length = l.ends[i] - at
	start := entry.Address + round*(uint64(entry.Length)+uint64(entry.Skip))
	return entry.Key, start + uint64(entry.Length) - length, length
}

// maxIndirection is how many indirect keys may lie on top of each other. It also ends a cycle.
const maxIndirection = 4

// layoutMemory is an indirect key's memory, under any signature. As on a card, the entries' keys are
// checked at each access, so memory that has been deregistered or unmapped is never touched.
type layoutMemory struct {
	*Layout
	key *MKey
}

func (m layoutMemory) Len() int64 { return int64(m.length) }

// view returns the start of a range, as far as it runs in one entry.
func (m layoutMemory) view(offset, length uint64, need verbs.Access) (View, error) {
	key, address, run := m.locate(offset)
	view, err := m.key.pd.Local(key, address, min(length, run), need)
	if err != nil {
		return View{}, fmt.Errorf("in the layout of key %#x: %w", m.key.value, err)
	}
	if view.key.kind == Indirect && m.key.pd.indirection >= maxIndirection {
		return View{}, fmt.Errorf("key %#x lies under %d other indirect keys, or under itself", key, maxIndirection)
	}
	return view, nil
}

func (m layoutMemory) ReadAt(p []byte, offset int64) error {
	return m.each(p, uint64(offset), 0, View.read)
}

func (m layoutMemory) WriteAt(p []byte, offset int64) error {
	return m.each(p, uint64(offset), verbs.LocalWrite, func(v View, part []byte) error { return v.Write(part, true) })
}

func (m layoutMemory) each(p []byte, offset uint64, need verbs.Access, move func(View, []byte) error) error {
	m.key.pd.indirection++
	defer func() { m.key.pd.indirection-- }()
	for len(p) > 0 {
		view, err := m.view(offset, uint64(len(p)), need)
		if err != nil {
			return err
		}
		if err := move(view, p[:view.length]); err != nil {
			return err
		}
		if view.key.takeStop() {
			m.key.indirect.stop = true
		}
		p = p[view.length:]
		offset += view.length
	}
	return nil
}

// contiguous returns a range's memory if it is one run that may be written, and otherwise nil.
func (m layoutMemory) contiguous(offset, length uint64) []byte {
	m.key.pd.indirection++
	defer func() { m.key.pd.indirection-- }()
	if length == 0 {
		return nil
	}
	view, err := m.view(offset, length, verbs.LocalWrite)
	if err != nil || view.length < length {
		return nil
	}
	return view.Bytes()
}
