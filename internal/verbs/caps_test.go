package verbs

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

func profile(t *testing.T, name string) *Caps {
	t.Helper()
	c, err := Lookup(name)
	if err != nil {
		t.Fatal(err)
	}
	return &c
}

func TestBuiltInProfilesAreValidAndAdvertiseNoUnusedLimit(t *testing.T) {
	for _, name := range Names() {
		c := profile(t, name)
		if err := c.Validate(); err != nil || c.Profile != name {
			t.Errorf("%s (called %s): %v", name, c.Profile, err)
		}
		c.ClearUnusedLimits()
		if *c != *profile(t, name) {
			t.Errorf("%s has a limit for a feature that it lacks", name)
		}
	}
}

func TestUnknownProfileListsTheNames(t *testing.T) {
	_, err := Lookup("cx8")
	if !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), "default, rxe, cx6, cx7, mana, mana-no-atomic, flush-global, offload-only") {
		t.Fatal(err)
	}
}

func TestRegionFlagsGetTheDriversErrno(t *testing.T) {
	const user, dmaStyle = false, true
	for _, test := range []struct {
		profile string
		dma     bool
		access  Access
		errno   syscall.Errno
		dropped Access
	}{
		{"default", user, LocalWrite | Remote | WindowBind | ZeroBased | OnDemand | RelaxedOrdering, 0, 0},
		{"default", user, RemoteRead | 1<<25, 0, 1 << 25},
		{"default", user, RemoteWrite, syscall.EINVAL, 0},
		{"default", user, RemoteAtomic, syscall.EINVAL, 0},
		{"default", user, 1 << 10, syscall.EINVAL, 0},
		{"default", dmaStyle, OnDemand, syscall.EINVAL, 0},
		{"cx7", user, FlushGlobal, syscall.EOPNOTSUPP, 0},
		{"cx7", user, FlushGlobal | RemoteWrite, syscall.EINVAL, 0},
		{"cx7", user, FlushPersistent | 1<<30, syscall.EINVAL, 0},
		{"cx6", user, RelaxedOrdering | OnDemand, 0, 0},
		{"flush-global", user, FlushGlobal, 0, 0},
		{"flush-global", user, FlushGlobal | FlushPersistent, syscall.EOPNOTSUPP, 0},
		{"rxe", user, FlushPersistent | RelaxedOrdering, 0, RelaxedOrdering},
		{"rxe", user, OnDemand, syscall.EOPNOTSUPP, 0},
		{"rxe", user, ZeroBased, syscall.EOPNOTSUPP, 0},
		{"rxe", user, HugeTLB, syscall.EOPNOTSUPP, 0},
		{"mana", user, LocalWrite | RemoteAtomic | RelaxedOrdering, 0, RelaxedOrdering},
		{"mana", user, WindowBind, syscall.EINVAL, 0},
		{"mana", user, OnDemand, syscall.EOPNOTSUPP, 0},
		{"mana", dmaStyle, LocalWrite, 0, 0},
		{"mana", dmaStyle, LocalWrite | RemoteAtomic, syscall.EINVAL, 0},
		{"mana", dmaStyle, RemoteRead, syscall.EINVAL, 0},
		{"mana-no-atomic", user, LocalWrite | RemoteAtomic, syscall.EINVAL, 0},
	} {
		granted, err := profile(t, test.profile).CheckRegion(test.access, test.dma)
		if errs.Errno(err) != test.errno || err == nil && granted != test.access&^test.dropped {
			t.Errorf("%+v: granted %v, error %v", test, granted, err)
		}
	}
}

func TestRefusalNamesTheCapabilityAndTheProfile(t *testing.T) {
	_, err := profile(t, "mana").CheckRegion(LocalWrite|RemoteAtomic, true)
	if want := `device profile "mana" lacks RemoteAtomic on DMA-style regions`; err == nil || err.Error() != want {
		t.Fatalf("got %v, want %s", err, want)
	}
}

func TestChangingRelaxedOrderingNeedsEachDirectionThatExists(t *testing.T) {
	for _, test := range []struct {
		caps *Caps
		want bool
	}{
		{profile(t, "cx7"), true},
		{profile(t, "cx6"), false},
		{&Caps{RelaxedWrite: true, ChangeRelaxedWrite: true}, true},
		{&Caps{RelaxedWrite: true, RelaxedRead: true, ChangeRelaxedWrite: true}, false},
		{&Caps{RelaxedWrite: true, RelaxedRead: true, ChangeRelaxedRead: true}, false},
	} {
		if got := test.caps.CanChangeRelaxed(); got != test.want {
			t.Errorf("%+v: got %v", *test.caps, got)
		}
	}
}

func TestFieldsCoverEveryCapabilityOnce(t *testing.T) {
	keys, targets, c := map[string]bool{}, map[any]bool{}, Caps{Profile: "default"}
	for _, field := range Fields() {
		keys[field.Key], targets[field.in(&c)] = true, true
		if err := field.Set(&c, field.Get(new(Default()))); err != nil {
			t.Error(err)
		}
		if field.Set(&c, "text") == nil {
			t.Errorf("%s took a string", field.Key)
		}
	}
	if want := reflect.TypeFor[Caps]().NumField() - 2 + reflect.TypeFor[Behavior]().NumField(); len(keys) != want || len(targets) != want || c != Default() {
		t.Errorf("%d keys for %d of %d fields, which copy Default as %+v", len(keys), len(targets), want, c)
	}
}

func TestKeysAreTheNamesOfTheGoFields(t *testing.T) {
	var c Caps
	for _, field := range Fields() {
		matches := func(name string) bool { return strings.EqualFold(name, strings.ReplaceAll(field.Key, "_", "")) }
		named := reflect.ValueOf(&c).Elem().FieldByNameFunc(matches)
		if !named.IsValid() {
			named = reflect.ValueOf(&c.Behavior).Elem().FieldByNameFunc(matches)
		}
		if !named.IsValid() || named.Addr().Interface() != field.in(&c) {
			t.Errorf("%s is not the name of its field", field.Key)
		}
	}
}

func TestImpossibleDevicesAreRefusedByKey(t *testing.T) {
	for key, change := range map[string]func(*Caps){
		"multicast":           func(c *Caps) { c.UD = false },
		"nvme_non_offload":    func(c *Caps) { c.NVMeOffload = false },
		"change_relaxed_read": func(c *Caps) { c.RelaxedRead = false },
		"user_access":         func(c *Caps) { c.UserAccess &^= FlushGlobal },
		"dma_access":          func(c *Caps) { c.DMAAccess = RemoteWrite },
		"max_mtu":             func(c *Caps) { c.MaxMTU = 1500 },
		"max_qps":             func(c *Caps) { c.MaxQPs = 1 << 16 },
		"max_sges":            func(c *Caps) { c.MaxSGEs = 0 },
		"max_srqs":            func(c *Caps) { c.MaxSRQs = 0 },
		"device_memory":       func(c *Caps) { c.DeviceMemory = -1 },
	} {
		c := Default()
		change(&c)
		if conflict, ok := errors.AsType[*ConflictError](c.Validate()); !ok || !slices.Contains(conflict.Keys, key) {
			t.Errorf("%s: got %v", key, conflict)
		}
	}
}
