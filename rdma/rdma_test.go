package rdma

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/softverbs/softverbs/internal/verbs"
)

func TestCapabilitiesShowEveryField(t *testing.T) {
	if public, internal := reflect.TypeFor[Capabilities]().NumField(), reflect.TypeFor[verbs.Caps]().NumField(); public != internal {
		t.Fatalf("Capabilities has %d fields, and caps.Caps %d", public, internal)
	}
	for _, name := range Profiles() {
		public, _ := Profile(name)
		want, _ := verbs.Lookup(name)
		if got, err := public.internal(); err != nil || got != want {
			t.Errorf("profile %s came back as %+v, %v", name, got, err)
		}
	}
}

var encodedRemote = []byte{1, 0, 2, 2, 0x11, 0x22, 0x33, 0x44, 0, 0, 0x7f, 0, 0, 0, 0x10, 0, 0, 0, 0, 1, 0, 0, 0, 0}

func TestARemotesEncodingIsFixed(t *testing.T) {
	remote := Remote{Address: 0x7f00_0000_1000, Length: 1 << 32, Key: 0x11223344, Access: RemoteWrite | FlushPersistent}
	if got, err := remote.MarshalBinary(); err != nil || !bytes.Equal(got, encodedRemote) {
		t.Fatalf("got %x, %v", got, err)
	}
}

func FuzzRemote(f *testing.F) {
	f.Add(encodedRemote, uint64(1), uint64(9))
	f.Fuzz(func(t *testing.T, data []byte, from, to uint64) {
		var remote Remote
		if remote.UnmarshalBinary(data) != nil {
			return
		}
		if again, err := remote.MarshalBinary(); err != nil || !bytes.HasPrefix(data, again) {
			t.Fatalf("%x came back as %x, %v", data, again, err)
		}
		if allowed := remote.Slice(from, to).check(0, 1) == nil; allowed != (from < to && to <= remote.Length) {
			t.Fatalf("a byte of [%d:%d] in %d is allowed: %v", from, to, remote.Length, allowed)
		}
	})
}
