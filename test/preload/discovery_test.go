package preload

import "testing"

func TestSysfsAndNetlinkDescribeTheDevices(t *testing.T) {
	discovery := compile(t, "discovery.c")
	for _, name := range []string{
		"paths_never_show_where_the_tree_is", "files_follow_the_interface", "files_follow_the_interface open",
		"counters_cover_all_processes_and_never_fall", "a_long_dump_arrives_whole", "other_refused_sends_stay_refused",
	} {
		discovery.onTwoHosts(name, "on --addr all -- "+name)
	}
	discovery.onTwoHosts("looking opens nothing", `on --addr all --capture packets -- paths_never_show_where_the_tree_is
		[ ! -e packets ]`)
}
