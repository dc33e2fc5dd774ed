package preload

import "testing"

func TestAnEventLoopsSleepKeepsItsMeaning(t *testing.T) {
	waits := compile(t, "waits.c")
	for _, call := range []string{" poll", " epoll"} {
		for _, link := range []string{"--link udp", "--link shm"} {
			waits.run(
				cCase{name: "timeouts" + call, flags: link},
				cCase{name: "signals" + call, flags: link},
				cCase{name: "cancellation" + call, flags: link},
			)
		}
	}
	waits.run(cCase{name: "bad_arguments"}, cCase{name: "device_threads_are_unbound"})
}
