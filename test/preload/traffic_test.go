package preload

import "testing"

func TestDataMovesOnEveryLink(t *testing.T) {
	traffic := compile(t, "traffic.c")
	for _, link := range []string{"--link udp", "--link shm"} {
		traffic.run(cCase{name: "write_to_self", flags: link}, cCase{name: "send_to_peer", flags: link})
	}
}
