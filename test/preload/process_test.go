package preload

import (
	"strings"
	"syscall"
	"testing"
)

// quiet returns cases that succeed and print nothing.
func quiet(names ...string) (cases []cCase) {
	for _, name := range names {
		cases = append(cases, cCase{name: name})
	}
	return cases
}

func TestTheProgramKeepsItsDescriptors(t *testing.T) {
	descriptors := compile(t, "descriptors.c")
	descriptors.run(quiet("listing_starts_nothing", "dup2_over_every_number", "children_get_none", "lowest_number_while_the_device_accepts",
		"closing_all close", "closing_all closefrom", "closing_all close_range", "closing_all syscall")...)
	descriptors.run(
		cCase{name: "ours_lie_high", flags: "--capture packets.pcap"},
		cCase{name: "dup2_with_no_room_above", says: []string{"dup2 can't replace descriptor"}},
	)
}

func TestAKeyNeverReachesANewMapping(t *testing.T) {
	mappings := compile(t, "mappings.c")
	mappings.run(quiet("replaced munmap", "replaced syscall", "replaced mmap", "replaced mremap_from", "replaced mremap_onto",
		"the_rest_still_works", "a_failed_call_takes_nothing", "through_a_window", "detached_segment",
		"on_demand_follows_the_mapping", "any_inaccessible_page_is_refused", "registration_touches_few_pages")...)
	mappings.run(cCase{name: "replaced munmap", flags: "--explain", says: []string{"was unmapped after it was registered"}})
}

func TestSignalsAreTheProgramsOwn(t *testing.T) {
	signals := compile(t, "signals.c", "-O1")
	signals.run(quiet("each_handler_has_its_stack", "a_storm_spoils_no_register", "a_handler_unwinds_to_its_caller",
		"a_fault_is_repaired_on_the_threads_stack", "the_engine_sends_none", "the_engines_threads_take_none", "the_mask_and_the_actions_stay")...)
	signals.run(cCase{name: "an_unhandled_fault_kills", status: 128 + int(syscall.SIGSEGV)})
}

func TestTheProcessIsTheProgramsOwn(t *testing.T) {
	process := compile(t, "process.c")
	process.run(quiet("a_coroutine_reads_no_file", "threads_are_cancelled", "has_no_child", "survives_dlclose", "changes_user")...)
	ended := []string{"the last thread finished\nexit handlers ran"}
	process.run(
		cCase{name: "settings_outlive_the_environment", flags: "--addr 127.0.0.7"},
		cCase{name: "write_quietly", tool: "env GODEBUG=inittrace=1,gctrace=1 GOMEMLIMIT=nonsense"},
		cCase{name: "main_thread_exits", says: ended},
		cCase{name: "main_thread_exits early", says: ended},
		cCase{name: "changes_namespace", says: []string{"unshare may have failed because the device's threads"}},
	)
	for _, object := range []string{"queue", "domain", "channel", "_Fork"} {
		process.run(cCase{name: "inherited " + object, says: []string{"before the fork"}})
	}
}

func TestAContainersFirstProcessHasNoChild(t *testing.T) {
	const container = "unshare --map-root-user --pid --fork --kill-child --mount-proc"
	needs(t, container+" true")
	compile(t, "process.c").run(cCase{name: "has_no_child", outside: container})
}

func TestALimitIsNamedAndMayBeLifted(t *testing.T) {
	process := compile(t, "process.c")
	for name, limit := range map[string]string{
		"address_space_limit": "RLIMIT_AS", "data_limit": "RLIMIT_DATA", "file_size_limit": "RLIMIT_FSIZE",
		"descriptor_limit": "RLIMIT_NOFILE", "process_limit": "RLIMIT_NPROC", "locked_before": "RLIMIT_MEMLOCK",
		"queues_fill_the_address_space": "RLIMIT_AS", "queues_fill_the_address_space program": "RLIMIT_AS",
	} {
		process.run(cCase{name: name, says: []string{limit}})
	}
	process.run(cCase{name: "locked_after"})
}

func TestAPolledMessageSucceedsHoweverItsReceiverEnds(t *testing.T) {
	endings := compile(t, "endings.c")
	for _, link := range []string{"--link udp", "--link shm"} {
		for name := range strings.SplitSeq("send _Exit,send execl,send kill,write_with_immediate kill", ",") {
			endings.run(cCase{name: name, flags: link})
		}
	}
	endings.run(cCase{name: "listed_arguments", says: []string{"given first second"}})
}

func TestCompletionsAreCountedTruly(t *testing.T) {
	compile(t, "completions.c").run(
		cCase{name: "none_outlives_its_qp"},
		cCase{name: "stat_is_true", says: []string{"trouble: none", " 0 7 -"}},
	)
}
