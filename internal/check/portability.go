package check

import (
	"fmt"
	"math/bits"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
)

// need is something that the program has used and that a device may lack.
type need struct {
	what string
	// value tells apart the needs of one sort.
	value uint64
}

// Need notes that the program has used something. has says whether a device has it.
func (c *Checker) Need(what string, has func(*verbs.Caps) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.need(need{what: what}, func() string { return what }, has)
}

func (c *Checker) need(n need, describe func() string, has func(*verbs.Caps) bool) {
	if c.needs[n] {
		return
	}
	c.needs[n] = true
	for _, name := range verbs.Names() {
		caps, _ := verbs.Lookup(name) // The name is that of a built-in profile.
		if lack := (need{name + n.what, 0}); !has(&caps) && (!n.isSize() || !c.needs[lack]) {
			c.needs[lack] = true
			c.config.Emit(report.Record{Profile: name, Lacks: describe()})
		}
	}
}

// A size's description has a place for the number. Only the first that is too large for a profile is told.
func (n need) isSize() bool { return n.what[0] == '%' }

func (c *Checker) needSize(format string, size int, limit func(*verbs.Caps) int) {
	c.need(need{format, uint64(size)}, Textf(format, size), func(caps *verbs.Caps) bool { return size <= limit(caps) })
}

func (c *Checker) needRequest(op verbs.Op, length uint64) {
	if !c.needs[need{"op", uint64(op)}] {
		c.need(need{"op", uint64(op)}, op.String, func(caps *verbs.Caps) bool {
			atomic := op == verbs.OpCompareSwap || op == verbs.OpFetchAdd
			return transport.Supports(caps, op) && (!atomic || !caps.Behavior.NoAtomicPosts)
		})
	}
	const shortMessage = 1 << 20
	if length > shortMessage {
		rounded := 1 << bits.Len64(length-1)
		c.needSize("%d-byte messages", rounded, func(caps *verbs.Caps) int { return int(caps.MaxMessage) })
	}
}

func (c *Checker) needCQ(depth int) {
	c.needSize("%d entries in a CQ", depth, func(caps *verbs.Caps) int { return caps.MaxCQDepth })
}

func (c *Checker) needQP(config *transport.QPConfig) {
	kind := config.Kind
	c.need(need{"kind", uint64(kind)}, Textf("%v QPs", kind), func(caps *verbs.Caps) bool {
		return kind == verbs.RC || kind == verbs.UC && caps.UC || kind == verbs.UD && caps.UD || kind > verbs.UD && caps.HasXRC()
	})
	if config.SRQ != nil {
		c.need(need{what: "SRQ"}, Textf("SRQs"), func(caps *verbs.Caps) bool { return caps.SRQ })
	}
	asked := config.QPSizes
	c.needSize("%d requests in a queue", max(asked.SendDepth, asked.ReceiveDepth), func(caps *verbs.Caps) int { return caps.MaxQueueDepth })
	c.needSize("%d entries in a scatter list", max(asked.SendSGEs, asked.ReceiveSGEs), func(caps *verbs.Caps) int { return caps.MaxSGEs })
	c.needSize("%d bytes of inline data", asked.Inline, func(caps *verbs.Caps) int { return caps.MaxInline })
}

func (c *Checker) needDepths(attributes transport.Attributes) {
	depth := int(max(attributes.InitiatorDepth, attributes.ResponderResources))
	// librdmacm's default is the device's limit, whatever that is, and many programs ask for the same.
	if depth == c.maxReadDepth {
		return
	}
	c.needSize("%d READs and atomics at once", depth, func(caps *verbs.Caps) int { return caps.MaxReadsAndAtomics })
}

func (c *Checker) needRegion(key *mr.MKey) {
	switch kind := key.Kind(); kind {
	case mr.Region:
		for rest := key.Access() &^ verbs.Optional; rest != 0; rest &= rest - 1 {
			flag := rest & -rest
			c.need(need{"access", uint64(flag)}, Textf("regions with %v", flag), func(caps *verbs.Caps) bool {
				_, err := caps.CheckRegion(flag|verbs.LocalWrite, false)
				return err == nil
			})
		}
	case mr.Window1, mr.Window2:
		c.need(need{"key", uint64(kind)}, func() string { return fmt.Sprintf("type %d memory windows", kind) }, func(caps *verbs.Caps) bool {
			return kind == mr.Window1 && caps.Windows1 || kind == mr.Window2 && caps.Windows2
		})
	case mr.Signature:
		c.need(need{"key", uint64(kind)}, Textf("signature keys"), func(caps *verbs.Caps) bool { return caps.Signatures })
	default:
		c.need(need{"key", uint64(kind)}, Textf("fast registration"), func(caps *verbs.Caps) bool { return caps.FastRegistration })
	}
}
