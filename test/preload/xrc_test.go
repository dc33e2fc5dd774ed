package preload

import "testing"

func TestProcessesShareAnXRCDomain(t *testing.T) {
	xrc := compile(t, "xrc.c")
	xrc.run(cCase{name: "a_domain_exists_while_a_process_has_it"})
	for _, flags := range []string{"--link udp", "--link shm", "--profile cx7", "--shards 2", "--faults loss=5%,duplicate=5%,reorder=5%,seed=1"} {
		xrc.run(cCase{name: "a_message_reaches_another_process", flags: flags})
	}
}
