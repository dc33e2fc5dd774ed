// Package netem is a bad network: the rules that say which packets pass, the commands that change
// them, each packet's fate, and a link that obeys all that. Real and simulated fabrics share it.
package netem

import (
	"math/rand/v2"
	"time"
)

// Rates describes a bad network. The shares are from 0 to 1, and apply to each packet.
type Rates struct {
	Loss, Duplicate, Reorder, Corrupt float64
	// Delay is added to every packet.
	Delay time.Duration
}

// Fate is what happens to one packet.
type Fate struct {
	// Copies is how many arrive: 0, 1 or 2. Each has its delay.
	Copies int
	Delays [2]time.Duration
	// Corrupt says that a bit of the first is flipped.
	Corrupt bool
}

// maxLag is the most that a reordered or duplicated packet falls behind, beyond the delay.
const maxLag = 300 * time.Microsecond

// Draw decides a packet's fate.
func (r Rates) Draw(random *rand.Rand) Fate {
	happens := func(share float64) bool { return share > 0 && random.Float64() < share }
	late := func() time.Duration { return r.Delay + 1 + time.Duration(random.Int64N(int64(maxLag+r.Delay))) }
	if happens(r.Loss) {
		return Fate{}
	}
	fate := Fate{Copies: 1, Delays: [2]time.Duration{r.Delay}, Corrupt: happens(r.Corrupt)}
	if happens(r.Reorder) {
		fate.Delays[0] = late()
	}
	if happens(r.Duplicate) {
		fate.Copies = 2
		fate.Delays[1] = late()
	}
	return fate
}

// NewSeed returns a seed that is short enough to type.
func NewSeed() uint64 { return 1 + rand.Uint64N(1e9) }
