package rdma

import (
	"unsafe"

	"github.com/softverbs/softverbs/internal/verbs"
)

// Access is a set of rights and options for memory.
type Access uint32

// The access flags. Reading local memory needs none.
const (
	LocalWrite   = Access(verbs.LocalWrite)  // also needed for RemoteWrite and RemoteAtomic
	RemoteWrite  = Access(verbs.RemoteWrite) // WRITE and ATOMIC WRITE
	RemoteRead   = Access(verbs.RemoteRead)
	RemoteAtomic = Access(verbs.RemoteAtomic) // compare-and-swap and fetch-and-add
	WindowBind   = Access(verbs.WindowBind)   // windows may be bound to the region
	ZeroBased    = Access(verbs.ZeroBased)    // requests address the memory from 0
	OnDemand     = Access(verbs.OnDemand)     // the memory need not be mapped until it is used
	FlushGlobal  = Access(verbs.FlushGlobal)
	// FlushPersistent needs a file on a disk, mapped with MAP_SHARED.
	FlushPersistent = Access(verbs.FlushPersistent)
	// RelaxedOrdering lets the bytes of a WRITE land in any order. A device without it ignores it.
	RelaxedOrdering = Access(verbs.RelaxedOrdering)
)

func (a Access) String() string { return verbs.Access(a).String() }

// Capabilities is what a device can do. It governs what is registered, posted and answered on the
// wire. Start from a [Profile] to make one, since later versions may add fields.
type Capabilities struct {
	// Profile names the value in errors.
	Profile string

	// Every device has reliable connections.
	UC, UD, Multicast bool

	Atomics                      bool // compare-and-swap and fetch-and-add
	AtomicWrite                  bool
	FlushGlobal, FlushPersistent bool

	SRQ, ResizeSRQ, ResizeCQ, Timestamps, DrainSQ bool

	// UserAccess and DMAAccess are the flags that ordinary and DMA-style regions take. Another is
	// EINVAL, or with AccessUnsupported EOPNOTSUPP.
	UserAccess, DMAAccess Access
	AccessUnsupported     bool

	Windows1, Windows2, Reregister bool
	OnDemand, ImplicitOnDemand     bool
	FastRegistration, Signatures   bool

	// The directions in which relaxed ordering exists, and in which a fast registration may change it.
	RelaxedWrite, RelaxedRead             bool
	ChangeRelaxedWrite, ChangeRelaxedRead bool

	// NVMeNonOffload says that an offloaded QP still passes other commands to software.
	NVMeOffload, NVMeNonOffload bool

	MaxQPs, MaxCQs, MaxSRQs, MaxPDs, MaxAHs, MaxRegions, MaxWindows int
	MaxQueueDepth, MaxCQDepth, MaxSGEs, MaxInline                   int
	MaxReadsAndAtomics, MaxFastPages                                int
	MaxMulticastGroups, MaxMulticastQPs, MaxMTU                     int
	MaxMessage                                                      int64
	DeviceMemory                                                    int // bytes

	// XRC is extended reliable connections. It counts only with SRQ.
	XRC bool

	Behavior Behavior
}

// Behavior is how a device acts where devices differ: when a queue's slots are freed, how queue sizes
// round up, what an error completion holds, and so on. It comes with a [Profile], and docs/profiles.md
// describes each profile's. The zero value is that of "default", which is lenient.
type Behavior struct{ rules verbs.Behavior }

// Profile returns the capabilities of a built-in profile. "default" has everything; the others,
// which [Profiles] lists, stand for lesser devices.
func Profile(name string) (Capabilities, error) {
	c, err := verbs.Lookup(name)
	return publicCapabilities(c), err
}

// Profiles returns the names of the built-in profiles.
func Profiles() []string { return verbs.Names() }

// sharedLayout is verbs.Caps with this package's types, which have the layout of the internal
// ones. Converting through it compiles only while Capabilities has exactly the fields of verbs.Caps.
type sharedLayout = verbs.CapsOf[Access, Behavior]

func publicCapabilities(c verbs.Caps) Capabilities {
	return Capabilities(*(*sharedLayout)(unsafe.Pointer(&c)))
}

func (c *Capabilities) internal() (verbs.Caps, error) {
	if c == nil {
		return verbs.Default(), nil
	}
	converted := *(*verbs.Caps)(unsafe.Pointer((*sharedLayout)(c)))
	return converted, converted.Validate()
}
