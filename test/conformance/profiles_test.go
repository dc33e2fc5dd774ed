package conformance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

// The expectations here are written from Linux's drivers (the verbs core, rxe, mlx5 and mana) and
// the annex on FLUSH, not computed from the profiles. Each row has one outcome for each profile.
var profileColumns = []string{"default", "rxe", "cx6", "cx7", "mana", "mana-no-atomic", "flush-global", "offload-only"}

var outcomes = map[string]error{
	"ok": nil, "INVAL": syscall.EINVAL, "NOTSUP": syscall.EOPNOTSUPP,
	"invalid": rdma.RemoteInvalidRequest, "access": rdma.RemoteAccessError,
}

// lender is a side that lends its file with as much as the profile lets it register of these rights.
func lender(t *testing.T, f *rdmatest.Fabric, profile string, rights rdma.Access) *side {
	s := newSide(t, f, sideOptions{host: rdmatest.HostOptions{Capabilities: new(must.Get(rdma.Profile(profile)))}, access: rdma.LocalWrite})
	granted := rdma.LocalWrite
	for flag := rdma.RemoteWrite; flag <= rdma.FlushPersistent; flag <<= 1 {
		if region, err := s.pd.Register(s.memory, granted|flag&rights); err == nil {
			s.region, s.remote, granted = region, region.Remote(), granted|flag&rights
		}
	}
	return s
}

// attempt runs a request from one side to the other, which must change nothing if it fails.
func attempt(a, b *side, request rdma.Request) error {
	connect(a.qp, b.qp, rdma.Path{})
	before := slices.Clone(b.memory)
	err := a.qp.Post(request.Signaled(1))
	if err == nil {
		err = must.Get(a.sendCQ.Wait(ctx)).Err()
	}
	if err != nil {
		expectBytes(a.t, "the responder's memory", b.memory, before)
	}
	return err
}

type trial func(t *testing.T, f *rdmatest.Fabric, profile string) error

func on(try func(s *side) error) trial {
	return func(t *testing.T, f *rdmatest.Fabric, profile string) error { return try(lender(t, f, profile, 0)) }
}

func second[T any](_ T, err error) error { return err }

func userRegion(access rdma.Access) trial {
	return on(func(s *side) error { return second(s.pd.Register(s.memory, access)) })
}

func dmaRegion(access rdma.Access) trial {
	return on(func(s *side) error { return second(s.pd.RegisterAll(access)) })
}

type operation func(local rdma.Buffer, remote rdma.Remote) rdma.Request

func asRequester(op operation) trial {
	return func(t *testing.T, f *rdmatest.Fabric, profile string) error {
		a, b := lender(t, f, profile, 0), lender(t, f, "default", everything)
		return attempt(a, b, op(a.region.Slice(0, 8), b.remote))
	}
}

func asResponder(op operation, rights rdma.Access) trial {
	return func(t *testing.T, f *rdmatest.Fabric, profile string) error {
		a, b := lender(t, f, "default", 0), lender(t, f, profile, rights)
		return attempt(a, b, op(a.region.Slice(0, 8), b.remote))
	}
}

func fastRegistration(signature bool, ordering rdma.Ordering) trial {
	return func(t *testing.T, f *rdmatest.Fabric, profile string) error {
		a, b := lender(t, f, profile, 0), lender(t, f, "default", everything)
		key, err := a.pd.NewFastKey(rdma.FastKeyOptions{MaxPages: 4, Signature: signature})
		if err != nil {
			return err
		}
		if signature {
			must.Do(key.MapSignature(0, rdma.Signature{BlockSize: 512, Wire: &rdma.Protection{Type: 1}}, [][]byte{a.memory[:512]}, nil))
		} else {
			must.Do(key.Map(0, a.memory[:512]))
		}
		hasRelaxed := profile != "rxe"
		expectEqual(t, "relaxed ordering on a new key", key.Relaxed(), hasRelaxed)
		register, _, _ := key.Register(rdma.LocalWrite, ordering)
		err = attempt(a, b, register)
		expectEqual(t, "relaxed ordering afterwards", key.Relaxed(), hasRelaxed && (err != nil || ordering != rdma.Strict))
		expectEqual(t, "the QP's state", a.qp.State(), rdma.ReadyToSend)
		return err
	}
}

func fetchAdd(l rdma.Buffer, r rdma.Remote) rdma.Request    { return rdma.FetchAdd(l, r, 1) }
func compareSwap(l rdma.Buffer, r rdma.Remote) rdma.Request { return rdma.CompareSwap(l, r, 0, 1) }
func atomicWrite(_ rdma.Buffer, r rdma.Remote) rdma.Request { return rdma.AtomicWrite(r, 1) }

func flush(placement rdma.Placement) operation {
	return func(_ rdma.Buffer, r rdma.Remote) rdma.Request { return rdma.Flush(r, placement) }
}

func newQP(kind rdma.Transport) trial {
	return on(func(s *side) error {
		return second(s.pd.NewQP(rdma.QPOptions{Transport: kind, SendCQ: s.sendCQ, ReceiveCQ: s.sendCQ}))
	})
}

const lw = rdma.LocalWrite

var profileTable = []struct {
	name string
	try  trial
	want string
}{
	//                                                                     default rxe     cx6     cx7     mana    no-atom global  offload
	{"user region, local write", userRegion(lw), "                         ok      ok      ok      ok      ok      ok      ok      ok"},
	{"user region, remote read", userRegion(rdma.RemoteRead), "            ok      ok      ok      ok      ok      ok      ok      ok"},
	{"user region, remote write", userRegion(lw | rdma.RemoteWrite), "     ok      ok      ok      ok      ok      ok      ok      ok"},
	{"remote write alone", userRegion(rdma.RemoteWrite), "                 INVAL   INVAL   INVAL   INVAL   INVAL   INVAL   INVAL   INVAL"},
	{"user region, remote atomic", userRegion(lw | rdma.RemoteAtomic), "   ok      ok      ok      ok      ok      INVAL   ok      ok"},
	{"remote atomic alone", userRegion(rdma.RemoteAtomic), "               INVAL   INVAL   INVAL   INVAL   INVAL   INVAL   INVAL   INVAL"},
	{"user region, window bind", userRegion(lw | rdma.WindowBind), "       ok      ok      ok      ok      INVAL   INVAL   ok      ok"},
	{"user region, zero-based", userRegion(rdma.ZeroBased), "              ok      NOTSUP  ok      ok      INVAL   INVAL   ok      ok"},
	{"user region, on demand", userRegion(rdma.OnDemand), "                ok      NOTSUP  ok      ok      NOTSUP  NOTSUP  ok      ok"},
	{"user region, flush global", userRegion(rdma.FlushGlobal), "          ok      ok      NOTSUP  NOTSUP  NOTSUP  NOTSUP  ok      ok"},
	{"user region, flush persistent", userRegion(rdma.FlushPersistent), "  ok      ok      NOTSUP  NOTSUP  NOTSUP  NOTSUP  NOTSUP  ok"},
	{"user region, relaxed", userRegion(rdma.RelaxedOrdering), "           ok      ok      ok      ok      ok      ok      ok      ok"},
	{"user region, unknown flag", userRegion(1 << 15), "                   INVAL   INVAL   INVAL   INVAL   INVAL   INVAL   INVAL   INVAL"},
	{"unknown before unsupported", userRegion(1<<15 | rdma.FlushGlobal), " INVAL   INVAL   INVAL   INVAL   INVAL   INVAL   INVAL   INVAL"},
	{"DMA region, local write", dmaRegion(lw), "                           ok      ok      ok      ok      ok      ok      ok      ok"},
	{"DMA region, remote read", dmaRegion(rdma.RemoteRead), "              ok      ok      ok      ok      INVAL   INVAL   ok      ok"},
	{"DMA region, remote atomic", dmaRegion(lw | rdma.RemoteAtomic), "     ok      ok      ok      ok      INVAL   INVAL   ok      ok"},
	{"implicit on-demand region", dmaRegion(lw | rdma.OnDemand), "         ok      NOTSUP  ok      ok      NOTSUP  NOTSUP  ok      ok"},

	{"UC", newQP(rdma.UC), "                                               ok      ok      ok      ok      NOTSUP  NOTSUP  ok      ok"},
	{"UD", newQP(rdma.UD), "                                               ok      ok      ok      ok      NOTSUP  NOTSUP  ok      ok"},
	{"SRQ", on(func(s *side) error { return second(s.pd.NewSRQ(1, 1)) }), "ok      ok      ok      ok      NOTSUP  NOTSUP  ok      ok"},
	{"window", on(func(s *side) error { return second(s.pd.NewWindow(2)) }), "ok   ok      ok      ok      NOTSUP  NOTSUP  ok      ok"},
	{"device memory", on(func(s *side) error { return second(s.device.NewDeviceMemory(8)) }), "ok NOTSUP ok ok NOTSUP  NOTSUP  ok      ok"},

	{"fast registration", fastRegistration(false, rdma.SameOrdering), "    ok      ok      ok      ok      NOTSUP  NOTSUP  ok      ok"},
	{"… naming the same ordering", fastRegistration(false, rdma.Relaxed), "ok      ok      ok      ok      NOTSUP  NOTSUP  ok      ok"},
	{"… changing the ordering", fastRegistration(false, rdma.Strict), "    ok      ok      INVAL   ok      NOTSUP  NOTSUP  ok      ok"},
	{"signature key", fastRegistration(true, rdma.SameOrdering), "         ok      NOTSUP  ok      ok      NOTSUP  NOTSUP  ok      ok"},
	{"… changing its ordering", fastRegistration(true, rdma.Strict), "     ok      NOTSUP  INVAL   ok      NOTSUP  NOTSUP  ok      ok"},

	{"post WRITE", asRequester(rdma.Write), "                              ok      ok      ok      ok      ok      ok      ok      ok"},
	{"post READ", asRequester(rdma.Read), "                                ok      ok      ok      ok      ok      ok      ok      ok"},
	{"post fetch-and-add", asRequester(fetchAdd), "                        ok      ok      ok      ok      ok      NOTSUP  ok      ok"},
	{"post compare-and-swap", asRequester(compareSwap), "                  ok      ok      ok      ok      ok      NOTSUP  ok      ok"},
	{"post ATOMIC WRITE", asRequester(atomicWrite), "                      ok      ok      NOTSUP  NOTSUP  NOTSUP  NOTSUP  ok      ok"},
	{"post global FLUSH", asRequester(flush(rdma.Global)), "               ok      ok      NOTSUP  NOTSUP  NOTSUP  NOTSUP  ok      ok"},
	{"post persistent FLUSH", asRequester(flush(rdma.Persistent)), "       ok      ok      NOTSUP  NOTSUP  NOTSUP  NOTSUP  NOTSUP  ok"},
	{"post FLUSH of both types", asRequester(flush(3)), "                  ok      ok      NOTSUP  NOTSUP  NOTSUP  NOTSUP  NOTSUP  ok"},

	{"answer WRITE", asResponder(rdma.Write, everything), "                ok      ok      ok      ok      ok      ok      ok      ok"},
	{"answer READ", asResponder(rdma.Read, everything), "                  ok      ok      ok      ok      ok      ok      ok      ok"},
	{"answer fetch-and-add", asResponder(fetchAdd, everything), "          ok      ok      ok      ok      ok      invalid ok      ok"},
	{"answer compare-and-swap", asResponder(compareSwap, everything), "    ok      ok      ok      ok      ok      invalid ok      ok"},
	{"answer ATOMIC WRITE", asResponder(atomicWrite, everything), "        ok      ok      invalid invalid invalid invalid ok      ok"},
	{"answer global FLUSH", asResponder(flush(1), everything), "           ok      ok      invalid invalid invalid invalid ok      ok"},
	{"answer persistent FLUSH", asResponder(flush(2), everything), "       ok      ok      invalid invalid invalid invalid invalid ok"},
	{"answer FLUSH of both types", asResponder(flush(3), everything), "    ok      ok      invalid invalid invalid invalid invalid ok"},

	{"WRITE without its right", asResponder(rdma.Write, everything&^rdma.RemoteWrite), "         access access access access access access access access"},
	{"READ without its right", asResponder(rdma.Read, everything&^rdma.RemoteRead), "            access access access access access access access access"},
	{"atomic without its right", asResponder(fetchAdd, everything&^rdma.RemoteAtomic), "         access access access access access invalid access access"},
	{"ATOMIC WRITE without its right", asResponder(atomicWrite, everything&^rdma.RemoteWrite), " access access invalid invalid invalid invalid access access"},
	{"global FLUSH without its right", asResponder(flush(1), everything&^rdma.FlushGlobal), "    access access invalid invalid invalid invalid access access"},
	{"persistent FLUSH without its right", asResponder(flush(2), everything&^rdma.FlushPersistent), "access access invalid invalid invalid invalid invalid access"},
}

func TestProfilesBehaveAsTheirDrivers(t *testing.T) {
	expectEqual(t, "the profiles", fmt.Sprint(rdma.Profiles()), fmt.Sprint(profileColumns))
	for _, row := range profileTable {
		wants := strings.Fields(row.want)
		expectEqual(t, "columns of "+row.name, len(wants), len(profileColumns))
		for i, profile := range profileColumns {
			t.Run(row.name+"/"+profile, func(t *testing.T) {
				simulate(t, func(f *rdmatest.Fabric) {
					err := row.try(t, f, profile)
					expectError(t, err, outcomes[wants[i]])
					// What the default device would have taken is refused in the profile's name.
					if refusedHere := wants[i] == "INVAL" || wants[i] == "NOTSUP"; refusedHere && wants[0] == "ok" {
						expectError(t, err, outcomes[wants[i]], profile, "lacks")
					}
				})
			})
		}
	}
}

func TestPersistNeverSettlesForLess(t *testing.T) {
	for _, c := range []struct{ client, server, says string }{
		{"default", "default", ""},
		{"rxe", "default", ""},
		{"default", "flush-global", "global visibility only"},
		{"default", "cx7", "the peer can't persist"},
		{"cx7", "default", "this side's device (profile cx7)"},
		{"flush-global", "default", "this side's device (profile flush-global)"},
	} {
		t.Run(c.client+" to "+c.server, func(t *testing.T) {
			simulate(t, func(f *rdmatest.Fabric) {
				a, b := lender(t, f, c.client, 0), lender(t, f, c.server, everything)
				conn, _ := dial(a, b, rdma.ConnOptions{})
				err := cmp.Or(conn.Do(ctx, rdma.Write(a.region.All(), b.remote)), conn.Persist(ctx, b.remote))
				if c.says == "" {
					must.Do(err)
					expectEqual(t, "syncs", b.counter("syncs"), 1)
					return
				}
				expectError(t, err, rdma.ErrNotDurable, c.says)
				must.Do(conn.Do(ctx, rdma.Read(a.region.All(), b.remote)))
			})
		})
	}
}
