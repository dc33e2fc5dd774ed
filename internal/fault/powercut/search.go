package powercut

import (
	"math/rand/v2"
	"slices"
)

const (
	// exhaustive is up to how many pieces every subset is tried.
	exhaustive = 8
	// samples is how many single pieces, and how many random subsets, are tried past that.
	samples = 32
)

// Search gives check the images that a cut could leave of memory. If it refuses one, Search returns
// its error for as small a loss as it can find, and the bytes lost.
func Search(memory []byte, pieces []Piece, random *rand.Rand, check func(image []byte) error) ([]Span, error) {
	image := make([]byte, len(memory))
	try := func(lost []int) error {
		copy(image, memory)
		Lose(image, pieces, func(piece int) bool { _, found := slices.BinarySearch(lost, piece); return found })
		return check(image)
	}
	for _, lost := range candidates(pieces, random) {
		if err := try(lost); err != nil {
			lost, err = shrink(lost, err, try)
			return spansOf(pieces, lost), err
		}
	}
	return nil, nil
}

// candidates returns sorted sets of pieces to lose.
func candidates(pieces []Piece, random *rand.Rand) (sets [][]int) {
	add := func(lost func(piece int) bool) {
		var set []int
		for i := range pieces {
			if lost(i) {
				set = append(set, i)
			}
		}
		sets = append(sets, set)
	}
	if len(pieces) <= exhaustive {
		for bits := range 1 << len(pieces) {
			add(func(i int) bool { return bits>>i&1 != 0 })
		}
		return sets
	}
	add(func(int) bool { return false })
	add(func(int) bool { return true })
	for i := len(pieces) - 1; i >= 0 && len(sets) < 2*samples; i-- {
		if write := pieces[i].Write; i == 0 || pieces[i-1].Write != write {
			add(func(i int) bool { return pieces[i].Write == write })
			add(func(i int) bool { return pieces[i].Write != write })
		}
	}
	for range samples {
		sets = append(sets, []int{random.IntN(len(pieces))})
		share := random.Float64()
		add(func(int) bool { return random.Float64() < share })
	}
	return sets
}

// shrink restores ever smaller runs of the lost pieces, for as long as the check still fails.
func shrink(lost []int, failure error, try func([]int) error) ([]int, error) {
	for run := (len(lost) + 1) / 2; run > 0; run /= 2 {
		for at := 0; at < len(lost); {
			fewer := slices.Concat(lost[:at], lost[min(at+run, len(lost)):])
			if err := try(fewer); err != nil {
				lost = fewer
				failure = err
			} else {
				at += run
			}
		}
	}
	return lost, failure
}

func spansOf(pieces []Piece, lost []int) (spans []Span) {
	for _, i := range lost {
		if last := len(spans) - 1; last >= 0 && spans[last].Offset+spans[last].Length == pieces[i].Offset {
			spans[last].Length += pieces[i].Length
		} else {
			spans = append(spans, pieces[i].Span)
		}
	}
	return spans
}
