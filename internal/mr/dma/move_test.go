package dma

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestMoveEqualsCopyAtAnyAlignmentAndOverlap(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random, got := rand.New(source), make([]byte, 16<<10)
	for range 5000 {
		_, _ = source.Read(got)
		want, size, to, from := bytes.Clone(got), 1900+random.IntN(2000), random.IntN(12<<10), random.IntN(12<<10)
		copy(want[to:], want[from:][:size])
		Move(got[to:], got[from:][:size])
		if !bytes.Equal(got, want) {
			t.Fatalf("%d bytes from %d to %d differ", size, from, to)
		}
	}
}

func TestStreamEqualsCopy(t *testing.T) {
	source, got := make([]byte, 1000), make([]byte, 4096)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(source)
	for size := range source {
		clear(got)
		Stream(got[size%2*3:], source[:size])
		if !bytes.Equal(got[size%2*3:][:size+1], append(source[:size:size], 0)) {
			t.Fatalf("%d bytes differ", size)
		}
	}
}
