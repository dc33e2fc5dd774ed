package verbs

import (
	"fmt"
	"slices"
	"strings"
)

// Field describes one capability, limit or behaviour, for profile files and reports.
type Field struct {
	Key         string // the Go field's name in snake_case, as in TOML and JSON
	Description string
	Bytes       bool // the value is a size

	in func(*Caps) any // a pointer to the field
}

var fields = slices.Concat(capabilityFields, behaviorFields)

var capabilityFields = []Field{
	{"uc", "unreliable connections", false, func(c *Caps) any { return &c.UC }},
	{"ud", "unreliable datagrams", false, func(c *Caps) any { return &c.UD }},
	{"multicast", "multicast groups", false, func(c *Caps) any { return &c.Multicast }},
	{"atomics", "compare-and-swap and fetch-and-add", false, func(c *Caps) any { return &c.Atomics }},
	{"atomic_write", "ATOMIC WRITE", false, func(c *Caps) any { return &c.AtomicWrite }},
	{"flush_global", "FLUSH to global visibility", false, func(c *Caps) any { return &c.FlushGlobal }},
	{"flush_persistent", "FLUSH to persistence", false, func(c *Caps) any { return &c.FlushPersistent }},
	{"srq", "shared receive queues", false, func(c *Caps) any { return &c.SRQ }},
	{"xrc", "extended reliable connections", false, func(c *Caps) any { return &c.XRC }},
	{"resize_srq", "resizing an SRQ", false, func(c *Caps) any { return &c.ResizeSRQ }},
	{"resize_cq", "resizing a CQ", false, func(c *Caps) any { return &c.ResizeCQ }},
	{"timestamps", "completion timestamps", false, func(c *Caps) any { return &c.Timestamps }},
	{"drain_sq", "the SQD state", false, func(c *Caps) any { return &c.DrainSQ }},
	{"user_access", "flags taken on user regions", false, func(c *Caps) any { return &c.UserAccess }},
	{"dma_access", "flags taken on DMA-style regions", false, func(c *Caps) any { return &c.DMAAccess }},
	{"access_unsupported", "another flag is EOPNOTSUPP, not EINVAL", false, func(c *Caps) any { return &c.AccessUnsupported }},
	{"windows1", "memory windows of type 1", false, func(c *Caps) any { return &c.Windows1 }},
	{"windows2", "memory windows of type 2", false, func(c *Caps) any { return &c.Windows2 }},
	{"reregister", "re-registration", false, func(c *Caps) any { return &c.Reregister }},
	{"on_demand", "on-demand paging", false, func(c *Caps) any { return &c.OnDemand }},
	{"implicit_on_demand", "implicit on-demand paging", false, func(c *Caps) any { return &c.ImplicitOnDemand }},
	{"fast_registration", "fast registration and invalidation", false, func(c *Caps) any { return &c.FastRegistration }},
	{"signatures", "T10-DIF signature keys", false, func(c *Caps) any { return &c.Signatures }},
	{"relaxed_write", "relaxed ordering of writes", false, func(c *Caps) any { return &c.RelaxedWrite }},
	{"relaxed_read", "relaxed ordering of reads", false, func(c *Caps) any { return &c.RelaxedRead }},
	{"change_relaxed_write", "fast registration changes relaxed writes", false, func(c *Caps) any { return &c.ChangeRelaxedWrite }},
	{"change_relaxed_read", "fast registration changes relaxed reads", false, func(c *Caps) any { return &c.ChangeRelaxedRead }},
	{"nvme_offload", "NVMe-oF target offload", false, func(c *Caps) any { return &c.NVMeOffload }},
	{"nvme_non_offload", "software shares an offloaded QP", false, func(c *Caps) any { return &c.NVMeNonOffload }},
	{"max_qps", "queue pairs", false, func(c *Caps) any { return &c.MaxQPs }},
	{"max_cqs", "completion queues", false, func(c *Caps) any { return &c.MaxCQs }},
	{"max_srqs", "SRQs", false, func(c *Caps) any { return &c.MaxSRQs }},
	{"max_pds", "protection domains", false, func(c *Caps) any { return &c.MaxPDs }},
	{"max_ahs", "address handles", false, func(c *Caps) any { return &c.MaxAHs }},
	{"max_regions", "memory regions", false, func(c *Caps) any { return &c.MaxRegions }},
	{"max_windows", "memory windows", false, func(c *Caps) any { return &c.MaxWindows }},
	{"max_queue_depth", "work requests in a queue", false, func(c *Caps) any { return &c.MaxQueueDepth }},
	{"max_cq_depth", "completions in a CQ", false, func(c *Caps) any { return &c.MaxCQDepth }},
	{"max_sges", "scatter entries in a work request", false, func(c *Caps) any { return &c.MaxSGEs }},
	{"max_inline", "inline data", true, func(c *Caps) any { return &c.MaxInline }},
	{"max_reads_and_atomics", "outstanding READs and atomics on a QP", false, func(c *Caps) any { return &c.MaxReadsAndAtomics }},
	{"max_fast_pages", "pages in a fast registration", false, func(c *Caps) any { return &c.MaxFastPages }},
	{"max_multicast_groups", "multicast groups joined", false, func(c *Caps) any { return &c.MaxMulticastGroups }},
	{"max_multicast_qps", "QPs in a multicast group", false, func(c *Caps) any { return &c.MaxMulticastQPs }},
	{"max_mtu", "largest path MTU", true, func(c *Caps) any { return &c.MaxMTU }},
	{"max_message", "largest message", true, func(c *Caps) any { return &c.MaxMessage }},
	{"device_memory", "device memory", true, func(c *Caps) any { return &c.DeviceMemory }},
}

// choice is a pointer to a field that holds one of a few named values.
type choice interface {
	choices() []string
	index() *uint8
}

// Fields returns every field of Caps but Profile, in the order that reports use.
func Fields() []Field { return slices.Clone(fields) }

// Get returns the field's value: a bool, an int64, an Access, or the string that names a choice.
func (f Field) Get(c *Caps) any {
	switch target := f.in(c).(type) {
	case *bool:
		return *target
	case *int:
		return int64(*target)
	case *int64:
		return *target
	case *Access:
		return *target
	case choice:
		return target.choices()[*target.index()]
	}
	panic("verbs: field " + f.Key + " has an unknown type")
}

// Set stores a value of the type that Get returns.
func (f Field) Set(c *Caps, value any) error {
	if want := f.Get(c); fmt.Sprintf("%T", want) != fmt.Sprintf("%T", value) {
		return fmt.Errorf("%s takes %T, not %T", f.Key, want, value)
	}
	switch target := f.in(c).(type) {
	case *bool:
		*target = value.(bool)
	case *int:
		*target = int(value.(int64))
	case *int64:
		*target = value.(int64)
	case *Access:
		*target = value.(Access)
	case choice:
		index := slices.Index(target.choices(), value.(string))
		if index < 0 {
			return fmt.Errorf("%s is %q; it must be one of %s", f.Key, value, strings.Join(target.choices(), ", "))
		}
		*target.index() = uint8(index)
	}
	return nil
}
