package programs

import (
	"strings"
	"testing"
)

func TestStockProgramsAreCleanUnderMemcheck(t *testing.T) {
	const memcheck = "valgrind --quiet --error-exitcode=1 "
	eachPair(t, map[string][2]string{
		"pingpong": {memcheck + "ibv_rc_pingpong -g 0 -c -n 50", memcheck + "ibv_rc_pingpong -g 0 -c -n 50 127.0.0.1"},
		"rping":    {memcheck + "rping -s -V -C 5", memcheck + "rping -c -V -C 5 -a 127.0.0.1"},
	})
}

func TestDurableExampleIsCleanUnderSanitizers(t *testing.T) {
	for _, sanitizer := range []string{"thread", "address"} {
		t.Run(sanitizer, func(t *testing.T) {
			h := newHost(t)
			h.compile("examples/c/durable.c", "-fsanitize="+sanitizer+" "+newHeaders+" -lrdmacm -libverbs")
			server := h.start("./durable serve log.bin").listening()
			client := h.start("./durable append 127.0.0.1 record").exits(0, "6 bytes are durable")
			if output := client.text() + server.exits(0).text(); strings.Contains(output, "Sanitizer") {
				t.Error(output)
			}
		})
	}
}
