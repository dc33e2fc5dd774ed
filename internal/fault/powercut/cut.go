package powercut

import (
	"math/rand/v2"
	"slices"

	"github.com/softverbs/softverbs/internal/mr/dma"
)

// tearSize is the most that storage writes whole.
const tearSize = 8

// Piece is the part of one unflushed write that lies in one aligned word. It survives a cut or not.
type Piece struct {
	Span
	// Write numbers the write that it is part of.
	Write int
	old   []byte
}

// Pieces returns what a cut could lose of some memory, oldest first.
func (j *Journal) Pieces(memory []byte) (pieces []Piece) {
	j.mu.Lock()
	defer j.mu.Unlock()
	start := dma.Address(memory)
	for i, w := range j.writes {
		for at, end := max(w.address, start), min(w.end(), start+uint64(len(memory))); at < end; {
			next := min(at/tearSize*tearSize+tearSize, end)
			pieces = append(pieces, Piece{Span{int(at - start), int(next - at)}, i, w.old[at-w.address : next-w.address]})
			at = next
		}
	}
	return pieces
}

// Lose takes pieces back out of an image of their memory. A word holds what it held at some moment,
// so a piece survives if a later one in its word does.
func Lose(image []byte, pieces []Piece, lost func(piece int) bool) {
	kept := map[int]bool{}
	for i, piece := range slices.Backward(pieces) {
		if word := piece.Offset / tearSize; !lost(i) {
			kept[word] = true
		} else if !kept[word] {
			_ = dma.Copy(image[piece.Offset:], piece.old) // what is no longer mapped is lost already
		}
	}
}

// Cut loses a random part of the unflushed writes to memory, in place.
func (j *Journal) Cut(memory []byte, random *rand.Rand) {
	share := random.Float64()
	Lose(memory, j.Pieces(memory), func(int) bool { return random.Float64() < share })
	j.mu.Lock()
	defer j.mu.Unlock()
	j.forget(memory, j.made+1)
}

// CutAll is Cut for every open region.
func (j *Journal) CutAll(random *rand.Rand) {
	j.mu.Lock()
	regions := slices.Clone(j.regions)
	j.mu.Unlock()
	for _, s := range regions {
		j.Cut(s.memory, random)
	}
}
