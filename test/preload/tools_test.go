package preload

import "testing"

const foundStatus = 66

var correctPrograms = []string{"reads_received_bytes", "resolves_and_forks", "completions_order_buffers", "main_thread_exits"}

func TestMemcheckFindsOnlyTheProgramsErrors(t *testing.T) {
	needs(t, "valgrind --version")
	const memcheck = "valgrind --quiet --error-exitcode=66"
	tools := compile(t, "tools.c")
	for _, name := range correctPrograms {
		tools.run(cCase{name: name, tool: memcheck})
	}
	tools.run(
		cCase{name: "reads_received_bytes", flags: "--link udp", tool: memcheck + " --leak-check=full"},
		cCase{name: "reads_past_the_message", tool: memcheck, status: foundStatus, says: []string{"uninitialised", "receive_and_look"}},
		cCase{name: "uses_a_destroyed_region", tool: memcheck, status: foundStatus, says: []string{"Invalid read of size 4"}},
	)
}

// sanitizerFlag skips the test unless the sanitizer works here.
func sanitizerFlag(t *testing.T, sanitizer string) string {
	t.Helper()
	flag := "-fsanitize=" + sanitizer
	needs(t, "cd '"+t.TempDir()+"' && echo 'int main(void) { return 0; }' | cc -xc - "+flag+" && ./a.out")
	return flag
}

func TestThreadSanitizerFindsOnlyTheProgramsRaces(t *testing.T) {
	tools := compile(t, "tools.c", sanitizerFlag(t, "thread"))
	tools.run(quiet(correctPrograms...)...)
	tools.run(cCase{name: "races_after_posting", status: foundStatus, says: []string{"data race", "'unordered'", "reported 1 warnings"}})
}

func TestAddressSanitizerFindsOnlyTheProgramsErrors(t *testing.T) {
	tools := compile(t, "tools.c", sanitizerFlag(t, "address"))
	tools.run(quiet(correctPrograms...)...)
	tools.run(cCase{name: "uses_a_destroyed_region", status: 1, says: []string{"heap-use-after-free", "ibv_dereg_mr"}})
}

func TestGdbStopsOnlyAtBreakpoints(t *testing.T) {
	needs(t, "gdb -nx -batch -return-child-result -ex run true")
	const gdb = "gdb -nx -batch -return-child-result -ex 'break close_qp' -ex run -ex backtrace -ex continue --args"
	compile(t, "tools.c").run(cCase{name: "reads_received_bytes", tool: gdb, says: []string{"in receive_and_look", "exited normally"}})
}
