package bench

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// The data changes after the warm-up, so that what is checked was moved while the clock ran.
const (
	warmUpSeed byte = iota + 1
	measuredSeed
)

func pattern(seed byte, slot int) *rand.ChaCha8 {
	key := [32]byte{seed}
	binary.LittleEndian.PutUint64(key[8:], uint64(slot))
	return rand.NewChaCha8(key)
}

func (s *Spec) slot(memory []byte, i int) []byte { return memory[i*s.stride():][:s.Size] }

func (s *Spec) fill(memory []byte, seed byte) {
	for i := range s.slots() {
		_, _ = pattern(seed, i).Read(s.slot(memory, i)) // Reading a pattern never fails.
	}
}

// check compares the slots that so many operations have used.
func (s *Spec) check(memory []byte, operations uint64) error {
	want := make([]byte, 64<<10)
	for i := range int(min(uint64(s.slots()), operations)) {
		source := pattern(measuredSeed, i)
		got := s.slot(memory, i)
		if s.pingPong() && s.Op == Write {
			got = got[:len(got)-1] // The last byte counts the rounds.
		}
		for offset := 0; offset < len(got); offset += len(want) {
			part := got[offset:min(offset+len(want), len(got))]
			_, _ = source.Read(want[:len(part)])
			if !bytes.Equal(part, want[:len(part)]) {
				return fmt.Errorf("the data is wrong in buffer %d, between bytes %d and %d", i, offset, offset+len(part))
			}
		}
	}
	return nil
}
