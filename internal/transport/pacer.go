package transport

import "time"

// pacer limits traffic that nothing acknowledges, READ responses and unreliable sends, to one
// allowance for each tick.
type pacer struct {
	allowance int64
	left      int64
	refill    time.Duration
}

const (
	paceTick     = 250 * time.Microsecond
	minAllowance = 4096
)

// take returns what may be sent now.
func (p *pacer) take(now time.Duration, most int64) int64 {
	if now >= p.refill {
		if p.allowance == 0 {
			p.allowance = most
		}
		p.allowance = min(p.allowance+p.allowance/64, most)
		p.left = min(p.left, 0) + p.allowance
		p.refill = now + paceTick
	}
	return p.left
}

// restart grants a fresh allowance, when the peer has shown that it is ready for more.
func (p *pacer) restart() {
	p.left = 0
	p.refill = 0
}

// slowDown answers a sign of loss.
func (p *pacer) slowDown() {
	if p.allowance > 0 {
		p.allowance = max(p.allowance/2, minAllowance)
	}
}
