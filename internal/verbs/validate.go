package verbs

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/softverbs/softverbs/internal/wire"
)

// ConflictError is a value, or a combination of values, that no device can have.
type ConflictError struct {
	Keys   []string // of the fields involved
	Reason string
}

func (e *ConflictError) Error() string { return e.Reason }
func (e *ConflictError) Unwrap() error { return syscall.EINVAL }

func conflict(keys []string, format string, args ...any) error {
	return &ConflictError{keys, fmt.Sprintf(format, args...)}
}

// prerequisites lists pairs of a feature and one that it is built on.
var prerequisites = [][2]string{
	{"multicast", "ud"},
	{"resize_srq", "srq"},
	{"implicit_on_demand", "on_demand"},
	{"windows2", "fast_registration"},
	{"signatures", "fast_registration"},
	{"change_relaxed_write", "relaxed_write"},
	{"change_relaxed_read", "relaxed_read"},
	{"change_relaxed_write", "fast_registration"},
	{"change_relaxed_read", "fast_registration"},
	{"nvme_offload", "srq"},
	{"nvme_non_offload", "nvme_offload"},
}

// limitOwners gives the features that a limit counts for. Without any of them it is 0.
var limitOwners = map[string][]string{
	"max_srqs":             {"srq"},
	"max_ahs":              {"ud"},
	"max_windows":          {"windows1", "windows2"},
	"max_fast_pages":       {"fast_registration"},
	"max_multicast_groups": {"multicast"},
	"max_multicast_qps":    {"multicast"},
}

// featureFlags gives the access flag without which a feature can't be used.
var featureFlags = []struct {
	key  string
	flag Access
}{
	{"flush_global", FlushGlobal}, {"flush_persistent", FlushPersistent},
	{"windows1", WindowBind}, {"windows2", WindowBind}, {"on_demand", OnDemand},
}

func (c *Caps) has(key string) bool {
	return fields[slices.IndexFunc(fields, func(f Field) bool { return f.Key == key })].Get(c).(bool)
}

// Validate returns a *ConflictError if no device could have these capabilities.
func (c *Caps) Validate() error {
	for _, pair := range prerequisites {
		if c.has(pair[0]) && !c.has(pair[1]) {
			return conflict(pair[:], "%[1]s needs %[2]s: set %[1]s = false or %[2]s = true", pair[0], pair[1])
		}
	}
	for _, feature := range featureFlags {
		if c.has(feature.key) && c.UserAccess&feature.flag == 0 {
			return conflict([]string{feature.key, "user_access"}, "%s needs %v in user_access", feature.key, feature.flag)
		}
	}
	if !wire.IsMTU(c.MaxMTU) {
		return conflict([]string{"max_mtu"}, "max_mtu is %d; it must be 256, 512, 1024, 2048 or 4096", c.MaxMTU)
	}
	ceiling := Default()
	for _, field := range fields {
		var err error
		switch value := field.Get(c).(type) {
		case int64:
			err = c.validateLimit(field.Key, value, field.Get(&ceiling).(int64))
		case Access:
			err = validateAccess(field.Key, value, field.Get(&ceiling).(Access))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Caps) validateLimit(key string, value, most int64) error {
	owners := limitOwners[key]
	least := int64(1)
	if key == "max_inline" || key == "device_memory" || owners != nil && !slices.ContainsFunc(owners, c.has) {
		least = 0
	}
	switch {
	case value == 0 && least == 1 && owners != nil:
		return conflict(append([]string{key}, owners...), "%s needs %s above 0", strings.Join(owners, " or "), key)
	case value < least || value > most:
		return conflict([]string{key}, "%s is %d; it must be from %d to %d", key, value, least, most)
	}
	return nil
}

func validateAccess(key string, value, most Access) error {
	if extra := value &^ most; extra != 0 {
		return conflict([]string{key}, "%s can't hold %v", key, extra)
	}
	if value&LocalWrite == 0 && value&(RemoteWrite|RemoteAtomic) != 0 {
		return conflict([]string{key}, "%s needs LocalWrite, since it has %v", key, value&(RemoteWrite|RemoteAtomic))
	}
	return nil
}

// ClearUnusedLimits zeroes the limits of absent features, which programs would take as support.
func (c *Caps) ClearUnusedLimits() {
	c.XRC = c.HasXRC()
	for _, field := range fields {
		if owners := limitOwners[field.Key]; owners != nil && !slices.ContainsFunc(owners, c.has) {
			*field.in(c).(*int) = 0
		}
	}
}
