// Package verbs holds what the Go API and the C library share: libibverbs' enumerations, and the
// description of a device. Every check in the stack reads one Caps value, so a device profile is
// data, not a code path.
package verbs

// Caps is a device's capabilities and limits.
type Caps CapsOf[Access, Behavior]

// CapsOf is Caps with any types for the access flags and the behaviour. Package rdma converts its
// public twin to this type, so the compiler checks that the two have the same fields in the same order.
type CapsOf[A ~uint32, B any] struct {
	// Profile names the value in errors and reports.
	Profile string

	// RC is always present.
	UC, UD, Multicast bool

	Atomics         bool // compare-and-swap and fetch-and-add
	AtomicWrite     bool
	FlushGlobal     bool
	FlushPersistent bool

	SRQ, ResizeSRQ, ResizeCQ, Timestamps, DrainSQ bool

	// UserAccess and DMAAccess are the flags that the driver takes on ordinary and on DMA-style
	// regions; another is EINVAL, or EOPNOTSUPP with AccessUnsupported.
	UserAccess, DMAAccess A
	AccessUnsupported     bool

	Windows1, Windows2         bool
	Reregister                 bool
	OnDemand, ImplicitOnDemand bool
	FastRegistration           bool // also local invalidate and SEND with invalidate
	Signatures                 bool // T10-DIF

	// RelaxedWrite and RelaxedRead say in which directions relaxed ordering exists; the Change
	// pair, in which a fast registration may alter it.
	RelaxedWrite, RelaxedRead             bool
	ChangeRelaxedWrite, ChangeRelaxedRead bool

	// NVMeOffload is NVMe-oF target offload. With NVMeNonOffload, an offloaded QP still passes
	// other commands to software and takes its work requests.
	NVMeOffload, NVMeNonOffload bool

	MaxQPs, MaxCQs, MaxSRQs, MaxPDs, MaxAHs int
	MaxRegions, MaxWindows                  int
	MaxQueueDepth                           int // work requests in a send or receive queue
	MaxCQDepth                              int
	MaxSGEs                                 int
	MaxInline                               int
	MaxReadsAndAtomics                      int // outstanding on one QP, in each direction
	MaxFastPages                            int
	MaxMulticastGroups, MaxMulticastQPs     int
	MaxMTU                                  int
	MaxMessage                              int64
	DeviceMemory                            int // bytes; 0 for none

	XRC bool // counts only with SRQ: see HasXRC

	Behavior B
}
