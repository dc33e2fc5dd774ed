package netem

import (
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/test/must"
)

var hostNames = strings.NewReplacer("A", "127.0.0.2", "B", "127.0.0.3", "C", "127.0.0.4", "D", "fd00::5")

func host(letter rune) netip.Addr { return netip.MustParseAddr(hostNames.Replace(string(letter))) }

// rulesOf applies commands with semicolons between them, whose hosts are letters.
func rulesOf(commands string) *Rules {
	r := new(Rules)
	for command := range strings.SplitSeq(hostNames.Replace(commands), ";") {
		r.Apply(must.Get(ParseCommand(strings.Fields(command))))
	}
	return r
}

func blockedPairs(r *Rules) string {
	var pairs []string
	for _, from := range "ABCD" {
		for _, to := range "ABCD" {
			if r.Blocks(host(from), host(to)) {
				pairs = append(pairs, string(from)+string(to))
			}
		}
	}
	return strings.Join(pairs, " ")
}

func TestCommandsBlockWhatTheyName(t *testing.T) {
	for commands, want := range map[string]string{
		"partition A B":                  "AB BA",
		"partition A,B C":                "AC BC CA CB",
		"partition A B C":                "AB AC BA BC CA CB",
		"partition A,B":                  "AC AD BC BD CA CB DA DB",
		"partition --one-way A B,D":      "AB AD",
		"partition --one-way C":          "CA CB CD",
		"partition A B; partition C D":   "AB BA CD DC",
		"partition A B; heal":            "",
		"port-down A; heal":              "AA AB AC AD BA CA DA",
		"port-down A B; port-up A,B":     "",
		"power-cut D":                    "AD BD CD DA DB DC DD",
		"power-cut D; power-on D":        "",
		"port-down A; partition B;reset": "",
		"faults A loss=1%;faults A none": "",
	} {
		r := rulesOf(commands)
		if got := blockedPairs(r); got != want || r.Perfect() != (want == "") {
			t.Errorf("%s blocks %q, want %q; perfect: %v", commands, got, want, r.Perfect())
		}
	}
}

func TestAHostsOwnFaultsComeBeforeThoseOfAll(t *testing.T) {
	r := rulesOf("faults C loss=9%; faults all loss=1%; faults A delay=1ms; faults B none")
	for letter, want := range map[rune]Rates{'A': {Delay: time.Millisecond}, 'B': {}, 'C': {Loss: 0.01}} {
		if got, _ := r.Faults(host(letter)); got != want {
			t.Errorf("%c has %v", letter, got)
		}
	}
	if !r.Affects(host('B'), host('A')) || r.Affects(host('B'), host('B')) || !rulesOf("faults A loss=1%; faults all none").Perfect() {
		t.Error("the wrong paths are affected")
	}
}

func TestBadCommandsSayWhatToType(t *testing.T) {
	for text, says := range map[string]string{
		"split A": "use partition", "partition": "as in: partition", "partition A A": "twice", "partition A, B": "no spaces", "heal A": "no hosts",
		"port-down node2": "IP address", "port-down 0.0.0.0": "not the address of a host", "port-up A:4791": "IP address", "faults A": "or none",
		"faults A qp-fail=1": "use corrupt", "faults loss=1% A": "NAME=VALUE", "heal --one-way": "takes no", "power-cut --seed x A": "not a seed",
	} {
		if _, err := ParseCommand(strings.Fields(hostNames.Replace(text))); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want %q", text, err, says)
		}
	}
}

func TestARandomScheduleRepeatsEndsHealedAndSparesWhomItShould(t *testing.T) {
	kinds := map[Action]int{}
	for seed := range uint64(200) {
		plan := Plan{Seed: seed, Hosts: Group{host('A'), host('B'), host('C')}, Spared: Group{host('D')}, Steps: 1 + rand.IntN(20), Interval: time.Second}
		steps := must.Get(plan.Schedule())
		var text string
		r := new(Rules)
		for _, step := range steps {
			text += step.String() + "\n"
			kinds[step.Action]++
			r.Apply(step.Command)
			// A late starter, or someone who types in what show prints, must get the same network.
			shown := new(Rules)
			for _, c := range r.InForce() {
				shown.Apply(must.Get(ParseCommand(strings.Fields(c.String()))))
			}
			if blockedPairs(shown) != blockedPairs(r) {
				t.Fatalf("seed %d: %v differs from the rules after:\n%s", seed, r.InForce(), text)
			}
		}
		if !reflect.DeepEqual(steps, must.Get(plan.Schedule())) || !reflect.DeepEqual(steps, must.Get(ParseSchedule(text))) {
			t.Fatalf("seed %d does not repeat:\n%s", seed, text)
		}
		if len(r.partitions) > 0 || r.Cuts(host('D')).Count > 0 {
			t.Fatalf("seed %d:\n%s", seed, text)
		}
	}
	if min(kinds[Partition], kinds[Heal], kinds[PowerCut]) < 200 {
		t.Errorf("some kind of step is rare: %v", kinds)
	}
}

func TestSchedulesAsPeopleSaveThem(t *testing.T) {
	want := must.Get(ParseSchedule("0s partition 127.0.0.2\n1.5s heal\n"))
	if got, err := ParseSchedule("\ufeff# mine\r\n\r\n  0\tpartition  127.0.0.2 # alone\r\n1500ms heal"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for text, says := range map[string]string{"heal": "a time", "5 heal": "its unit", "2s heal\n1s heal": "from the start", "1s": "not a command"} {
		if _, err := ParseSchedule(text); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want %q", text, err, says)
		}
	}
}

// What is printed must read back as itself, since members learn of commands from the text.
func FuzzParseSchedule(f *testing.F) {
	f.Add("0s partition --one-way 127.0.0.2,::1 127.0.0.3\n1s faults all loss=0.7%,delay=5us,seed=3\n2s power-cut --seed 4 10.0.0.1\n3s reset")
	f.Fuzz(func(t *testing.T, text string) {
		steps, _ := ParseSchedule(text)
		r := new(Rules)
		for _, step := range steps {
			again, err := ParseSchedule(step.String())
			if err != nil || again[0].String() != step.String() || !slices.Equal(again[0].Hosts(), step.Hosts()) {
				t.Fatalf("%q reads back as %v, %v", step, again, err)
			}
			r = r.Clone()
			r.Apply(step.Command)
			blockedPairs(r)
		}
	})
}
