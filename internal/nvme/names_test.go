package nvme

import "testing"

func TestAnAddressGetsTheUsualPort(t *testing.T) {
	for address, want := range map[string]string{
		"127.0.0.1": "127.0.0.1:4420", "127.0.0.1:9": "127.0.0.1:9", "store": "store:4420",
		"::1": "[::1]:4420", "[::1]": "[::1]:4420", "[::1]:9": "[::1]:9", "fe80::1%lo": "[fe80::1%lo]:4420",
		"": "", "4420": "", "127.0.0.1:": "", "127.0.0.1:65536": "", "127.0.0.1 4420": "", "rdma://store:4420": "",
	} {
		if got, err := WithPort(address); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v; want %q", address, got, err, want)
		}
	}
}
