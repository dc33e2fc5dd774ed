package spans

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestASetAgreesWithAList(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		randomSpan := func() Span {
			start := random.Uint64N(200)
			return Span{start, start + random.Uint64N(30)}
		}
		var (
			set  Set[int]
			list []*Entry[int]
		)
		for step := range 1000 {
			if len(list) > 0 && random.IntN(5) < 2 {
				i := random.IntN(len(list))
				set.Remove(list[i])
				list = slices.Delete(list, i, i+1)
			} else {
				list = append(list, set.Add(randomSpan(), step))
			}
			asked := randomSpan()
			want := slices.DeleteFunc(slices.Clone(list), func(e *Entry[int]) bool { return !e.Overlaps(asked) })
			got := slices.SortedFunc(set.Overlapping(asked), func(a, b *Entry[int]) int { return a.Value - b.Value })
			if !slices.Equal(got, want) || set.Len() != len(list) || (set.First(asked) == nil) != (len(want) == 0) {
				t.Fatalf("seed %d, step %d: %v overlaps %d entries, not %d", seed, step, asked, len(got), len(want))
			}
		}
	}
}

func depth(tree *Entry[int]) int {
	if tree == nil {
		return 0
	}
	return 1 + max(depth(tree.left), depth(tree.right))
}

func TestAscendingAddsStayBalanced(t *testing.T) {
	var set Set[int]
	for i := range uint64(1 << 16) {
		set.Add(Span{i, i + 1}, 0)
	}
	if got := depth(set.root); got > 60 {
		t.Errorf("the tree is %d deep", got)
	}
}
