package verbs

import (
	"math/bits"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Rounding names the driver whose rules enlarge the queues that a program asks for.
type Rounding uint8

// The rules.
const (
	RoundNothing Rounding = iota
	RoundAsMlx5
	RoundAsRxe
	RoundAsMana
)

// QPSizes gives the sizes of a QP's queues.
type QPSizes struct {
	SendDepth, ReceiveDepth int
	SendSGEs, ReceiveSGEs   int
	Inline                  int
}

// sgeSize is the length of a scatter entry, in libibverbs and in a ConnectX's queues.
const sgeSize = 16

// powerOfTwo returns the least power of two that is at least n, or 0 for 0.
func powerOfTwo(n int) int {
	if n <= 0 {
		return 0
	}
	return 1 << bits.Len(uint(n-1))
}

// ringDepth returns the capacity of the smallest ring for n entries that has a power of two of
// slots and keeps one of them empty.
func ringDepth(n int) int { return powerOfTwo(n+1) - 1 }

// RoundCQ returns the depth that is granted for a valid one (create_cq of mlx5, rxe_queue_init,
// mana_create_cq).
func (c *Caps) RoundCQ(depth int) int {
	const manaPerPage = 64
	switch c.Behavior.QueueRounding {
	case RoundAsMlx5, RoundAsRxe:
		depth = ringDepth(depth)
	case RoundAsMana:
		depth = max(powerOfTwo(depth), manaPerPage)
	}
	return min(depth, c.MaxCQDepth)
}

// RoundSRQ returns the sizes that are granted for valid ones (mlx5_alloc_srq_buf, rxe_queue_init).
func (c *Caps) RoundSRQ(depth, sges int) (grantedDepth, grantedSGEs int) {
	switch c.Behavior.QueueRounding {
	case RoundAsMlx5:
		depth = ringDepth(depth)
		sges = ringDepth(sges) // An entry starts with a link that is as long as a scatter entry.
	case RoundAsRxe:
		depth = ringDepth(depth)
	}
	return min(depth, c.MaxQueueDepth), min(sges, c.MaxSGEs)
}

// RoundReadDepth returns how many READs and atomics a QP may have outstanding, in either direction,
// when it has asked for a valid number (log_rra_max in __mlx5_ib_modify_qp, rxe_qp_from_attr).
func (c *Caps) RoundReadDepth(depth uint8) uint8 {
	if rounding := c.Behavior.QueueRounding; rounding != RoundAsMlx5 && rounding != RoundAsRxe {
		return depth
	}
	return uint8(min(powerOfTwo(int(depth)), c.MaxReadsAndAtomics))
}

// RoundQP returns the sizes that are granted for valid ones. ops has a bit for each Op that the QP
// will post.
func (c *Caps) RoundQP(kind QPKind, ops uint64, s QPSizes) (QPSizes, error) {
	switch c.Behavior.QueueRounding {
	case RoundAsMlx5:
		if err := c.roundSendQueueAsMlx5(kind, ops, &s); err != nil {
			return s, err
		}
		if s.ReceiveDepth > 0 {
			// A receive queue has at least 64 bytes (mlx5_calc_rq_size).
			s.ReceiveSGEs = powerOfTwo(max(s.ReceiveSGEs, 1))
			s.ReceiveDepth = max(powerOfTwo(s.ReceiveDepth), mlx5Block/(s.ReceiveSGEs*sgeSize))
		}
	case RoundAsRxe:
		// Inline data and scatter entries share their room (rxe_init_sq).
		s.Inline = max(s.Inline, s.SendSGEs*sgeSize)
		s.SendSGEs = s.Inline / sgeSize
		s.SendDepth = ringDepth(s.SendDepth)
		s.ReceiveDepth = ringDepth(s.ReceiveDepth)
	case RoundAsMana:
		s.SendDepth = powerOfTwo(s.SendDepth) // create_shadow_queue
		s.ReceiveDepth = powerOfTwo(s.ReceiveDepth)
	}
	return QPSizes{
		SendDepth: min(s.SendDepth, c.MaxQueueDepth), ReceiveDepth: min(s.ReceiveDepth, c.MaxQueueDepth),
		SendSGEs: min(s.SendSGEs, c.MaxSGEs), ReceiveSGEs: min(s.ReceiveSGEs, c.MaxSGEs), Inline: min(s.Inline, c.MaxInline),
	}, nil
}

const (
	// A ConnectX's send queue is a power of two of blocks, and a request takes whole blocks.
	mlx5Block     = 64
	mlx5MaxBlocks = 1 << 15
	// mlx5InlineHeader comes before a request's inline data.
	mlx5InlineHeader = 4
)

// roundSendQueueAsMlx5 follows mlx5_calc_sq_size.
func (c *Caps) roundSendQueueAsMlx5(kind QPKind, ops uint64, s *QPSizes) error {
	if s.SendDepth == 0 {
		return nil
	}
	headers, data := mlx5Headers(kind, ops), s.SendSGEs*sgeSize
	if s.Inline > 0 {
		data = max(data, mlx5InlineHeader+s.Inline)
	}
	perRequest := (headers + data + mlx5Block - 1) / mlx5Block
	blocks := powerOfTwo(s.SendDepth * perRequest)
	if blocks > mlx5MaxBlocks {
		return errs.Invalid("the send queue's depth is %d, but with these sizes profile %s allows at most %d: each request takes %d of the queue's %d blocks",
			s.SendDepth, c.Profile, mlx5MaxBlocks/perRequest, perRequest, mlx5MaxBlocks)
	}
	s.SendDepth = blocks / perRequest
	s.Inline = max(perRequest*mlx5Block-headers-mlx5InlineHeader, 0)
	return nil
}

// mlx5Headers returns the most bytes that come before a request's data (_sq_overhead).
func mlx5Headers(kind QPKind, ops uint64) int {
	const control, remoteAddress, operands, keyChange, datagram, srqNumber = 16, 16, 16, 176, 48, 16
	switch {
	case kind == XRCSend:
		return mlx5Headers(RC, ops) + srqNumber
	case kind == UD:
		return control + datagram
	case ops&(1<<OpBind|1<<OpInvalidate) != 0:
		return control + keyChange
	case ops&(1<<OpCompareSwap|1<<OpFetchAdd) != 0:
		return control + remoteAddress + operands
	case ops&(1<<OpWrite|1<<OpWriteImmediate|1<<OpRead) != 0:
		return control + remoteAddress
	}
	return control
}
