package monitor

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
)

var troubleCounter = regexp.MustCompile(`^(dropped_|naks_|rnr_|cnps_)|error|^(retransmits|timeouts|out_of_sequence|cm_refused)$`)

// maxListedQPs keeps one large process from filling the screen. The JSON has them all.
const maxListedQPs = 16

// Format lays the devices out for a person.
func Format(all []Status) string {
	if len(all) == 0 {
		return "no softverbs device is open"
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	line := func(format string, args ...any) { _, _ = fmt.Fprintf(table, format+"\n", args...) } // A Builder can't fail.
	for _, s := range all {
		if s.Stopped {
			line("process %d does not answer: it may be stopped\n", s.PID)
			continue
		}
		line("process %d (%s) at %s, UDP port %d, profile %s: %d QPs, %d keys", s.PID, s.Command, s.Addr, s.UDPPort, s.Profile, len(s.QPs), s.Keys)
		line("  sending %.2f Gb/s, receiving %.2f Gb/s, %.0f packets/s; trouble: %s", s.SentGbitPerS, s.ReceivedGbitPerS, s.PacketsPerS, trouble(s.Counters))
		if len(s.QPs) > 0 {
			line("  QP\tTYPE\tSTATE\tPEER\tSENDS\tRECEIVES\tERROR")
		}
		for _, qp := range s.QPs[:min(len(s.QPs), maxListedQPs)] {
			peer := "-"
			if qp.Peer != "" {
				peer = fmt.Sprintf("%#x at %s", qp.PeerQP, qp.Peer)
			}
			line("  %#x\t%s\t%s\t%s\t%d\t%d\t%s", qp.Number, qp.Type, qp.State, peer, qp.Sends, qp.Receives, cmp.Or(qp.Error, "-"))
		}
		if hidden := len(s.QPs) - maxListedQPs; hidden > 0 {
			line("  and %d more; --json lists all", hidden)
		}
		line("")
	}
	_ = table.Flush()
	return strings.TrimSpace(text.String())
}

func trouble(counters map[string]uint64) string {
	var found []string
	for _, name := range slices.Sorted(maps.Keys(counters)) {
		if counters[name] > 0 && troubleCounter.MatchString(name) {
			found = append(found, fmt.Sprintf("%s %d", name, counters[name]))
		}
	}
	return cmp.Or(strings.Join(found, ", "), "none")
}
