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
				cCase{name: "a_post_leaves_though_an_event_is_left_waiting" + call, flags: link},
				cCase{name: "an_armed_cq_can_be_polled" + call, flags: link},
			)
		}
	}
	waits.run(cCase{name: "bad_arguments"}, cCase{name: "device_threads_are_unbound"})
}
