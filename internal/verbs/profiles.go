package verbs

import (
	"strings"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// anyUserAccess is what a driver takes when it leaves the checking to the verbs core.
const anyUserAccess = Known&^Optional | RelaxedOrdering

// Default returns the profile that has everything. Its limits are the stack's own.
func Default() Caps {
	return Caps{
		Profile: "default",
		UC:      true, UD: true, Multicast: true, XRC: true,
		Atomics: true, AtomicWrite: true, FlushGlobal: true, FlushPersistent: true,
		SRQ: true, ResizeSRQ: true, ResizeCQ: true, Timestamps: true, DrainSQ: true,
		UserAccess: anyUserAccess,
		DMAAccess:  LocalWrite | Remote | RelaxedOrdering,
		Windows1:   true, Windows2: true, Reregister: true,
		OnDemand: true, ImplicitOnDemand: true, FastRegistration: true, Signatures: true,
		RelaxedWrite: true, RelaxedRead: true, ChangeRelaxedWrite: true, ChangeRelaxedRead: true,
		NVMeOffload: true, NVMeNonOffload: true,

		MaxQPs: 65000, MaxCQs: 1 << 17, MaxSRQs: 1 << 16, MaxPDs: 1 << 20, MaxAHs: 1 << 20,
		MaxRegions: 1 << 20, MaxWindows: 1 << 20,
		MaxQueueDepth: 1 << 15, MaxCQDepth: 1<<22 - 1,
		MaxSGEs: 32, MaxInline: 1024, MaxReadsAndAtomics: 128, MaxFastPages: 1 << 16,
		MaxMulticastGroups: 8192, MaxMulticastQPs: 256,
		MaxMTU: 4096, MaxMessage: 1 << 31, DeviceMemory: 256 << 10,
	}
}

// profiles gives each built-in profile as its differences from Default.
var profiles = []struct {
	name   string
	change func(*Caps)
}{
	{"default", func(*Caps) {}},
	{"rxe", rxe},
	{"cx6", func(c *Caps) {
		mlx5(c)
		c.ChangeRelaxedWrite = false
		c.ChangeRelaxedRead = false
	}},
	{"cx7", mlx5},
	{"mana", mana},
	{"mana-no-atomic", func(c *Caps) { mana(c); c.Atomics = false; c.UserAccess &^= RemoteAtomic }},
	{"flush-global", func(c *Caps) { c.FlushPersistent = false }},
	{"offload-only", func(c *Caps) { c.NVMeNonOffload = false }},
}

// rxe follows Linux 6.12's Soft-RoCE.
func rxe(c *Caps) {
	c.Timestamps = false
	c.OnDemand = false
	c.ImplicitOnDemand = false
	c.Signatures = false
	c.RelaxedWrite = false
	c.RelaxedRead = false
	c.ChangeRelaxedWrite = false
	c.ChangeRelaxedRead = false
	c.NVMeOffload = false
	c.NVMeNonOffload = false
	c.UserAccess &^= ZeroBased | HugeTLB
	c.AccessUnsupported = true
	c.MaxAHs = 1<<15 - 1
	c.MaxCQDepth = 1<<15 - 1
	c.MaxRegions = 1<<19 - 1
	c.MaxWindows = 1<<19 - 1
	c.MaxInline = 512
	c.MaxFastPages = 512
	c.MaxMulticastQPs = 56
	c.DeviceMemory = 0
	c.XRC = false
	c.Reregister = false // The driver has it, but rdma-core's provider doesn't.
	c.Behavior = Behavior{
		ErrorCompletions: FieldsZeroed, QueueRounding: RoundAsRxe, LateLkeyCheck: true,
		LongDatagrams: DatagramErrorOnSRQ, DiscardOversizeDatagrams: true, InvalidateOnAnyQP: true, CheckAtomicAlignment: true,
		FlushLocalErrors: true, BadReceiveIsOperationError: true, NoResponderEvents: true, OverrunSparesQP: true, LooseAttributes: true,
		KeepIdleConnections: true, NoThreadDomains: true, NoParentDomains: true,
	}
}

// mlx5 follows the ConnectX driver. Its limits come from firmware, so these are typical ones.
func mlx5(c *Caps) {
	c.AtomicWrite = false
	c.FlushGlobal = false
	c.FlushPersistent = false
	c.ResizeSRQ = false
	c.DrainSQ = false
	c.MaxSGEs = 30
	c.MaxInline = 828
	c.MaxReadsAndAtomics = 16
	c.MaxMulticastQPs = 240
	c.MaxMessage = 1 << 30
	c.DeviceMemory = 128 << 10
	c.Behavior = Behavior{
		FreeSlotsAtPoll: true, EventOnArm: true, ErrorCompletions: FieldsUntouched, QueueRounding: RoundAsMlx5,
		EnforceReadDepth: true, LateLkeyCheck: true,
		OversizeIsENOMEM: true, EarlySendIsENOMEM: true, KeepIdleConnections: true, Mlx5dv: true,
	}
}

// mana follows the Azure driver, which has reliable connections and little else.
func mana(c *Caps) {
	*c = Caps{
		Atomics:    true,
		UserAccess: LocalWrite | RemoteWrite | RemoteRead | RemoteAtomic,
		DMAAccess:  LocalWrite,
		MaxQPs:     c.MaxQPs, MaxCQs: c.MaxCQs, MaxPDs: c.MaxPDs, MaxRegions: c.MaxRegions,
		MaxQueueDepth: c.MaxQueueDepth, MaxCQDepth: c.MaxQueueDepth,
		MaxSGEs: 15, MaxReadsAndAtomics: 16, MaxMTU: 4096, MaxMessage: 1 << 31,
		Behavior: Behavior{
			QueueRounding: RoundAsMana, KeepIdleConnections: true, NoExtendedCQs: true, NoExtendedQPs: true, NoQueryQP: true,
			NoThreadDomains: true, NoAllocators: true, NoSolicitedArm: true, NoAtomicPosts: true,
		},
	}
}

// Names returns the names of the built-in profiles, "default" first.
func Names() []string {
	names := make([]string, len(profiles))
	for i, profile := range profiles {
		names[i] = profile.name
	}
	return names
}

// Lookup returns a built-in profile.
func Lookup(name string) (Caps, error) {
	for _, profile := range profiles {
		if profile.name == name {
			c := Default()
			profile.change(&c)
			c.Profile = name
			return c, nil
		}
	}
	return Caps{}, errs.Invalid("unknown profile %q; the built-in profiles are %s", name, strings.Join(Names(), ", "))
}
