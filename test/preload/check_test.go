package preload

import (
	"flag"
	"fmt"
	"testing"
)

var repeats = flag.Int("repeats", 1, "run each mistake, and its corrected twin, this many times")

const (
	foundErrors = 66
	cleanReport = "softverbs check: 0 errors, 0 warnings"
)

// mistake is a case that is wrong unless its argument is "fixed".
type mistake struct {
	name   string
	status int
	says   []string
}

func isError(name, kind string, details ...string) mistake {
	return mistake{name, foundErrors, append(details, "error: "+kind+": ")}
}

func isWarning(name, kind string, details ...string) mistake {
	return mistake{name, 0, append(details, "warning: "+kind+": ", "softverbs check: 0 errors")}
}

// fails is a mistake that no checker can see, so the device makes the program's own condition false.
func fails(name, condition string) mistake { return mistake{name, 1, []string{condition}} }

// catches runs each mistake and its twin. Many wait for seconds, so all run side by side.
func (p program) catches(mistakes ...mistake) {
	finished := make(chan struct{})
	for _, m := range mistakes {
		go func() {
			defer func() { finished <- struct{}{} }()
			p.t.Run(m.name, func(t *testing.T) {
				for range *repeats {
					cCase{name: m.name, command: "check", status: m.status, says: m.says}.check(t, p.path)
					cCase{name: m.name + " fixed", command: "check", says: []string{cleanReport}}.check(t, p.path)
				}
			})
		}()
	}
	for range mistakes {
		<-finished
	}
}

func TestCheckCatchesMistakesWithMemory(t *testing.T) {
	p := compile(t, "check_memory.c", "-Wno-use-after-free")
	p.catches(
		isError("send_buffer_changed", "send-buffer-changed", "byte 100 of", "case_send_buffer_changed", "check_memory.c:10\n", "check_memory.c:15\n"),
		isError("unsignalled_buffer_changed", "send-buffer-changed"),
		isError("freed_in_flight", "buffer-released", "The memory was freed here"),
		isError("deregistered_in_flight", "buffer-released", "The memory was deregistered here"),
		fails("receive_read_early", "== 42 is false"),
		fails("read_result_read_early", "== 42 is false"),
		fails("atomic_result_read_early", "== 42 is false"),
		isWarning("never_polls", "unpolled-data"),
		isError("used_after_free", "freed-memory", "The memory was freed here"),
		isError("used_after_large_free", "stale-registration", "The memory was freed here", "The memory was registered here"),
		isError("used_after_realloc", "freed-memory"),
		isError("used_after_munmap", "stale-registration", "The memory was unmapped here"),
		isError("used_after_mremap", "stale-registration", "case_used_after_mremap"),
		isError("used_after_madvise", "stale-registration", "The memory was discarded here"),
		isWarning("locked_memory", "locked-memory"),
	)
	p.run(
		cCase{name: "cached_key", command: "check", says: []string{cleanReport}},
		cCase{name: "shared_buffer", command: "check", says: []string{cleanReport}},
	)
}

func TestCheckCatchesMistakesWithQueues(t *testing.T) {
	compile(t, "check_queues.c").catches(
		isError("sends_read_result", "missing-fence", "sends the result of", "The earlier request was posted here"),
		isError("sends_atomic_result", "missing-fence"),
		isError("atomic_overtakes_read", "missing-fence", "changes remote memory"),
		isError("too_many_reads", "read-depth"),
		fails("relaxed_flag", "words[0] == round is false"),
		isError("send_queue_full", "queue-full", "full with 16 requests"),
		isError("too_much_inline", "bad-request", "4096 bytes of inline data"),
		isError("bad_rkey", "failed-request"),
		isError("cq_overrun", "cq-overrun"),
		isWarning("small_cq", "small-cq"),
		isError("srq_left_dry", "no-receive", "the SRQ is empty"),
		fails("opcode_of_error", "wc.opcode & IBV_WC_RECV is false"),
		isError("no_poll_after_arm", "missed-event", "The CQ was armed here"),
		isError("never_armed", "cq-not-armed", "The program waits here"),
		isWarning("not_armed_again", "cq-not-armed"),
		isError("unacknowledged_cq_event", "unacknowledged-event", "destroying a CQ", "Its last event was taken here"),
		isError("unacknowledged_cm_event", "unacknowledged-event", "destroying a CM ID"),
		isError("polls_destroyed_cq", "destroyed-object", "a CQ was used", "It was destroyed here"),
		isError("uses_closed_device", "destroyed-object", "a device context was used"),
		isError("uses_parents_qp", "inherited-object"),
		isWarning("child_destroys_parents_qp", "inherited-object"),
		isWarning("leaks", "leak", "2 CQs, 2 QPs, 1 completion channel, 2 memory regions, 1 protection domain"),
	)
}

func TestCheckCatchesMistakesThatRealProjectsHaveMade(t *testing.T) {
	compile(t, "check_reported.c", "-Wno-use-after-free").catches(
		isError("lock_covers_only_the_post", "send-buffer-changed"),
		isError("reconnect_loses_receives", "no-receive", "its peer has no receive posted"),
		isError("worker_outlives_qp", "destroyed-object", "a QP was used"),
		isError("cq_destroyed_twice", "destroyed-object"),
		isError("depth_forgets_acknowledgements", "queue-full"),
		isError("responder_takes_fewer_reads", "read-depth"),
		isError("no_rnr_retries", "no-receive"),
		isError("fence_on_the_wrong_request", "missing-fence"),
		isError("cache_misses_madvise", "stale-registration"),
		isError("peer_writes_freed_memory", "freed-memory"),
		isError("abort_deregisters_first", "buffer-released"),
	)
}

func TestCheckHonoursTheProfileAndTheProgramsEnding(t *testing.T) {
	compile(t, "check_queues.c").run(
		cCase{name: "no_poll_after_arm", command: "check", flags: "--profile cx7", says: []string{"warning: missed-event", "0 errors"}},
		cCase{name: "computes_past_a_missed_event", command: "check", says: []string{"warning: missed-event", "0 errors"}},
		cCase{name: "waits_out_full_queue", command: "check", says: []string{"warning: queue-full", "0 errors, 1 warning\n"}},
		cCase{name: "uses_atomics", command: "check", says: []string{"profile mana could not have run this program, since it lacks 64 bytes of inline data; SRQs", cleanReport}},
		cCase{name: "asks_for_reads 64", command: "check", says: []string{"profile cx7 could not have run this program, since it lacks 64 READs and atomics at once"}},
		cCase{name: "asks_for_reads", command: "check", says: []string{"profile mana could not have run this program, since it lacks 64 bytes of inline data\n"}},
		cCase{name: "frees_beside_a_region", command: "check", says: []string{cleanReport}},
		cCase{name: "sends_read_result", command: "check", flags: "--shards 2", status: foundErrors, says: []string{"missing-fence"}},
		cCase{name: "crashes_afterwards", command: "check", status: foundErrors, says: []string{"bad-request", "ended by a signal: killed"}},
		cCase{name: "exits_with_three", command: "check", status: 3, says: []string{cleanReport}},
		cCase{name: "no_such_case", command: "check", status: 2, says: []string{"no process opened a device"}},
	)
}

func TestCheckReportsAMistakeOfManyProcessesOnce(t *testing.T) {
	p := compile(t, "check_queues.c")
	cCase{
		name: "too_much_inline", command: "check", tool: `sh -c '"$0" $1; "$0" $1; true'`,
		status: foundErrors, says: []string{"1 error, 0 warnings"},
	}.check(t, p.path)
}

func TestCheckWritesSARIFAndHeedsSuppressions(t *testing.T) {
	p := compile(t, "check_queues.c")
	cCase{
		name: "too_much_inline", command: "check", flags: "--sarif /dev/stdout",
		status: foundErrors, says: []string{`"ruleId": "bad-request"`, `rig.h"`, `"startLine": `},
	}.check(t, p.path)
	for pattern, status := range map[string]int{"bad-request:case_too_*": 0, "*:check_queues.c": 0, "leak:*": foundErrors, "*:other": foundErrors} {
		cCase{
			name: "too_much_inline", command: "check", flags: "--suppressions known", status: status, says: []string{" error"},
			outside: fmt.Sprintf(`sh -c 'echo "%s" >known; exec "$@"' sh`, pattern),
		}.check(t, p.path)
	}
}

func TestUnderAddressSanitizerAnEarlyReadIsReportedAtItsLine(t *testing.T) {
	needs(t, "echo 'int main(void) { return 0; }' | cc -fsanitize=address -xc - -o /dev/null")
	compile(t, "check_memory.c", "-Wno-use-after-free", "-fsanitize=address").run(
		cCase{name: "receive_read_early", command: "check", status: 1, says: []string{"use-after-poison", "in read_early"}},
		cCase{name: "receive_read_early fixed", command: "check", says: []string{cleanReport}},
		cCase{name: "shared_buffer", command: "check", says: []string{cleanReport}},
		cCase{name: "freed_in_flight", command: "check", status: foundErrors, says: []string{"buffer-released"}},
	)
}
