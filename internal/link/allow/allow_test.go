package allow

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/test/must"
)

func TestAListHasItsNetworksAlone(t *testing.T) {
	for _, c := range []struct{ text, in, out string }{
		{"10.0.0.0/24", "10.0.0.255 ::ffff:10.0.0.1", "10.0.1.0 127.0.0.1 ::1"},
		{" 10.0.0.7/24 , 192.0.2.1", "10.0.0.1 192.0.2.1", "192.0.2.2"},
		{"::ffff:192.0.2.1,::ffff:10.0.0.0/104", "192.0.2.1 10.1.2.3", "11.0.0.0"},
		{"fe80::/10", "fe80::1 fe80::1%eth0", "2001:db8::1"},
		{"::/0", "2001:db8::1", "10.0.0.1"},
		{"0.0.0.0/0", "10.0.0.1", "2001:db8::1"},
	} {
		list := must.Get(Parse(c.text))
		for want, addrs := range map[bool]string{true: c.in, false: c.out} {
			for addr := range strings.FieldsSeq(addrs) {
				if list.Has(netip.MustParseAddr(addr)) != want {
					t.Errorf("%q has %s: got %v", c.text, addr, !want)
				}
			}
		}
	}
}

func TestWhatIsNoNetworkIsRefusedByName(t *testing.T) {
	for _, text := range []string{"", " ", "10.0.0.0/33", "10.0.0", "host.example", "10.0.0.1:4791", "fe80::1%eth0"} {
		if _, err := Parse("10.0.0.1," + text); err == nil || !strings.Contains(err.Error(), `"`+strings.TrimSpace(text)+`"`) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

// FuzzParse checks that no text gives an empty list, which would allow everyone.
func FuzzParse(f *testing.F) {
	f.Add("10.0.0.0/24, ::1")
	f.Fuzz(func(t *testing.T, text string) {
		list, err := Parse(text)
		if err == nil && (len(list) == 0 || !list[0].IsValid()) {
			t.Fatalf("%q gave %v", text, list)
		}
	})
}
