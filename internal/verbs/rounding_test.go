package verbs

import (
	"errors"
	"math"
	"math/rand/v2"
	"syscall"
	"testing"
)

// The sizes here were worked out by hand from each driver's source.
func TestQueuesRoundAsTheirDriversDo(t *testing.T) {
	const anyOp = math.MaxUint64
	for _, c := range []struct {
		profile      string
		kind         QPKind
		ops          uint64
		asked, given QPSizes
	}{
		{"default", RC, anyOp, QPSizes{100, 100, 3, 3, 10}, QPSizes{100, 100, 3, 3, 10}},
		{"cx7", RC, anyOp, QPSizes{100, 100, 1, 3, 0}, QPSizes{128, 128, 1, 4, 60}},
		{"cx7", RC, anyOp, QPSizes{100, 1, 1, 1, 64}, QPSizes{102, 4, 1, 1, 124}},
		{"cx7", RC, 1 << OpSend, QPSizes{100, 0, 1, 0, 0}, QPSizes{128, 0, 1, 0, 44}},
		{"cx7", UD, anyOp, QPSizes{3, 5, 1, 1, 0}, QPSizes{4, 8, 1, 1, 60}},
		{"rxe", RC, anyOp, QPSizes{128, 100, 1, 3, 64}, QPSizes{255, 127, 4, 3, 64}},
		{"mana", RC, anyOp, QPSizes{100, 3, 1, 1, 0}, QPSizes{128, 4, 1, 1, 0}},
	} {
		if got, err := profile(t, c.profile).RoundQP(c.kind, c.ops, c.asked); got != c.given || err != nil {
			t.Errorf("%s, %v, %+v: got %+v, %v; want %+v", c.profile, c.kind, c.asked, got, err, c.given)
		}
	}
	for name, want := range map[string][2]int{"default": {16, 100}, "cx7": {31, 127}, "rxe": {31, 127}, "mana": {64, 128}} {
		if c := profile(t, name); [2]int{c.RoundCQ(16), c.RoundCQ(100)} != want {
			t.Errorf("%s: CQs of 16 and 100 get %d and %d", name, c.RoundCQ(16), c.RoundCQ(100))
		}
	}
	if _, err := profile(t, "cx7").RoundQP(RC, anyOp, QPSizes{SendDepth: 8193, SendSGEs: 1}); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("8,193 requests of four blocks: %v", err)
	}
}

func TestRoundingNeverShrinksAQueueOrPassesALimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	upTo := func(limit int) int { return random.IntN(limit>>random.IntN(10) + 1) }
	for _, name := range Names() {
		c := profile(t, name)
		for range 2000 {
			asked := QPSizes{upTo(c.MaxQueueDepth), upTo(c.MaxQueueDepth), upTo(c.MaxSGEs), upTo(c.MaxSGEs), upTo(c.MaxInline)}
			given, err := c.RoundQP(RC, random.Uint64(), asked)
			if err != nil {
				continue
			}
			srqDepth, srqSGEs := c.RoundSRQ(asked.ReceiveDepth, asked.ReceiveSGEs)
			for _, size := range [][3]int{
				{asked.SendDepth, given.SendDepth, c.MaxQueueDepth}, {asked.ReceiveDepth, given.ReceiveDepth, c.MaxQueueDepth},
				{asked.SendSGEs, given.SendSGEs, c.MaxSGEs}, {asked.ReceiveSGEs, given.ReceiveSGEs, c.MaxSGEs},
				{asked.Inline, given.Inline, c.MaxInline}, {asked.SendDepth, c.RoundCQ(asked.SendDepth), c.MaxCQDepth},
				{asked.ReceiveDepth, srqDepth, c.MaxQueueDepth}, {asked.ReceiveSGEs, srqSGEs, c.MaxSGEs},
			} {
				if size[1] < size[0] || size[1] > size[2] {
					t.Fatalf("%s, %+v: %d became %d, with a limit of %d", name, asked, size[0], size[1], size[2])
				}
			}
		}
	}
}
