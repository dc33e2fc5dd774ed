package preload

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/test/must"
)

// twoHosts joins a new network namespace to a second one by two cables. `there` runs a command in the
// second. `serving` starts a server and waits until it listens, and `wait $server` gives its status.
const twoHosts = `
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
unshare --net sleep 300 &
far=$!
while [ "$(readlink /proc/$far/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
there() { nsenter --target $far --net "$@"; }
cable() { printf 'link set %s addrgenmode none up\naddr add 10.%s.0.%s/24 dev %s\naddr add fd0%s::%s/64 dev %s nodad\naddr add fe80::%s/64 dev %s nodad\n' $1 $2 $3 $1 $2 $3 $1 $2$4 $1; }
for n in 1 2; do
	ip link add near$n type veth peer name far$n netns $far
	cable near$n $n 1 | ip -batch -
	cable far$n $n 2 2 | there ip -batch -
done
there ip link set lo up
serving() {
	rm -f listening
	"$@" &
	server=$!
	while [ ! -e listening ]; do kill -0 $server; sleep 0.01; done
}
`

// onTwoHosts makes a subtest of a script that follows twoHosts, in which `on FLAGS -- CASE` runs a case.
// The output must contain says or, without that, be empty.
func (p program) onTwoHosts(name, script string, says ...string) {
	p.t.Run(name, func(t *testing.T) {
		t.Parallel()
		// Root keeps its own user namespace, in which there are other users.
		unshare := "unshare --net --map-root-user"
		if os.Geteuid() == 0 {
			unshare = "unshare --net"
		}
		needs(t, "PATH=$PATH:/usr/sbin:/sbin "+unshare+" ip link add type veth")
		path := filepath.Join(t.TempDir(), "script")
		script = strings.ReplaceAll(strings.ReplaceAll(script, " -- ", " -- '"+p.path+"' "), "on --", "softverbs run --")
		must.Do(os.WriteFile(path, []byte(twoHosts+script), 0o666))
		status, output := shell(t, fmt.Sprintf("exec %s sh -e '%s'", unshare, path))
		if status != 0 || len(says) == 0 && output != "" {
			t.Errorf("status %d\n%s", status, output)
		}
		for _, text := range says {
			if !strings.Contains(output, text) {
				t.Errorf("the output lacks %q\n%s", text, output)
			}
		}
	})
}

func TestBindingFollowsLinux(t *testing.T) {
	binding := compile(t, "binding.c")
	for _, flags := range []string{"--link auto", "--link udp", "--addr near1 --addr near2"} {
		var script string
		for _, name := range []string{
			"conflicts_in_one_process", "conflicts_between_processes", "a_listener_stops_sharing", "each_family_has_its_listener",
			"one_wildcard_takes_both_families", "processes_share_a_port_by_address", "a_late_listener_sees_the_bound_port",
		} {
			script += fmt.Sprintf("on %s -- %s\n", flags, name)
		}
		binding.onTwoHosts(flags, script)
	}
	binding.onTwoHosts("no advice", "on --addr 10.1.0.1 -- an_unnamed_address_has_no_device")
}

func TestEachNamedInterfaceIsADevice(t *testing.T) {
	host := compile(t, "host.c")
	for flags, want := range map[string]string{
		"--link auto":                           "softverbs0 lo end",
		"--addr all":                            "softverbs0 softverbs1 near1 near2 end",
		"--addr near2 --addr 10.1.0.1":          "softverbs0 softverbs1 near2 near1 end",
		"--addr 10.1.0.1,fd01::1":               "softverbs0 near1 end",
		"--addr 127.0.0.5 --addr fe80::2%near2": "softverbs0 softverbs1 lo near2 end",
	} {
		host.onTwoHosts(flags, "on "+flags+" -- list", want)
	}
	host.onTwoHosts("objects", "on --addr all -- objects_of_two_devices_dont_mix")
	host.onTwoHosts("datagrams", `for link in udp shm; do
		on --link $link -- datagrams_join_every_pair_of_gids
		on --link $link --addr near1 -- datagrams_join_every_pair_of_gids
	done`)
	host.onTwoHosts("changes", "on --addr all -- the_port_follows_its_interface")
	host.onTwoHosts("changes with shards", "on --addr all --shards 2 --link udp -- the_port_follows_its_interface")
	host.onTwoHosts("one subnet", `ip addr add 10.7.0.1/24 dev near1 && ip addr add 10.7.0.3/24 dev near2
		there ip addr add 10.7.0.4/24 dev far2 && there ip link set far1 arp off
		serving there on --addr 10.7.0.4 -- serve
		on --addr all -- each_device_keeps_to_its_cable
		wait $server`)
	host.onTwoHosts("failover", `serving there on --addr all -- failover_server
		on --addr all -- failover_client
		wait $server`)
}

func TestProgramsOfOneHostMeetWhateverTheirSettings(t *testing.T) {
	host := compile(t, "host.c")
	for _, link := range []string{"auto", "udp"} {
		script := "export SOFTVERBS_LINK=" + link + "\n"
		for _, c := range []struct{ server, client, dest string }{
			{"", "", "10.1.0.1"}, {"", "", "fd02::1"}, {"near1", "", "10.1.0.1"}, {"near1", "", "fd01::1"}, {"all", "", "127.0.0.1"},
			{"", "10.1.0.1", "10.1.0.1"}, {"", "::1", "::1"}, {"", "near1", "10.2.0.1"}, {"10.1.0.1", "10.1.0.1", "127.0.0.1"},
		} {
			script += fmt.Sprintf("serving on --addr=%s -- serve\non --addr=%s -- call %s\nwait $server\n", c.server, c.client, c.dest)
		}
		host.onTwoHosts(link, script)
	}
}

func TestOtherHostsGetInOnlyWhenAsked(t *testing.T) {
	host := compile(t, "host.c")
	host.onTwoHosts("by default", `export SOFTVERBS_COUNTERS=counters
		serving on -- listen_in_vain
		unset SOFTVERBS_COUNTERS
		for addr in 10.1.0.1 fd02::1; do there on --addr all -- nothing_gets_in $addr; done
		touch done && wait $server
		grep -q '"packets_received":0,' counters/*`)
	host.onTwoHosts("at another address", `serving on --addr 10.1.0.1 -- listen_in_vain
		for addr in 10.2.0.1 fd01::1; do there on --addr all -- nothing_gets_in $addr; done
		touch done && wait $server`)
	host.onTwoHosts("when asked", `for addr in 10.2.0.1 fd01::1 fe80::2%far2; do
		serving on --addr all -- serve
		there on --addr all -- call $addr
		wait $server
	done`)
	host.onTwoHosts("advice", "on -- resolve_fails 10.2.0.2", "run the program with --addr 10.2.0.1")
	host.onTwoHosts("no route", "on -- resolve_fails 10.9.0.2")
}

func TestUsersShareAnAddressOnlyThroughAGroup(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("being two users takes root")
	}
	host := compile(t, "host.c")
	for _, directory := range []string{installed, filepath.Dir(filepath.Dir(host.path))} {
		must.Do(os.Chmod(directory, 0o755))
	}
	const users = `member="setpriv --reuid 65534 --regid 65534 --groups 4242"
		outsider="setpriv --reuid 65533 --regid 65533 --clear-groups"
		`
	host.onTwoHosts("shared", users+`serving on --group 4242 -- serve
		$outsider on --group 4242 -- open && exit 1
		$member on -- open && exit 1
		$member on --group 4242 -- call 127.0.0.1
		wait $server`, "held by another user")
	host.onTwoHosts("not shared", users+`serving on -- listen_in_vain
		$member on --group 4242 -- open && exit 1
		touch done && wait $server`, "held by another user")
}

func TestExplainCoversEveryRefusalAndNothingElse(t *testing.T) {
	compile(t, "host.c").run(
		cCase{name: "ordinary_answers", flags: "--explain"},
		cCase{name: "refusals"},
		cCase{name: "refusals", flags: "--explain", says: []string{
			"no receives in the RESET state", "ibv_query_pkey: the device has one P_Key", "ibv_import_pd: softverbs doesn't have this",
			"the ID must be on a device", "protection domain", "from this host only",
		}},
	)
}
