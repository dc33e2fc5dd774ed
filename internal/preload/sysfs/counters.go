package sysfs

import (
	"strconv"

	"github.com/softverbs/softverbs/internal/device/stats"
)

// aliases gives the counter that each of mlx5's and rxe's stands for, where the meaning is the same.
var aliases = map[string]string{
	"duplicate_request": "duplicates", "local_ack_timeout_err": "timeouts",
	"out_of_buffer": "rnr_sent", "np_cnp_sent": "cnps_sent", "rp_cnp_handled": "cnps_received",
	"sent_pkts": "packets_sent", "rcvd_pkts": "packets_received", "out_of_seq_request": "out_of_sequence",
	"send_rnr_err": "rnr_sent", "rcvd_rnr_err": "rnr_received", "send_err": "send_errors",
}

// HardwareCounters returns what Linux calls a port's hardware counters: ours, and their aliases.
func HardwareCounters(totals map[string]uint64) map[string]uint64 {
	counters := new(stats.Counters).Snapshot()
	for name := range counters {
		counters[name] = totals[name]
	}
	for alias, name := range aliases {
		counters[alias] = totals[name]
	}
	return counters
}

// portCounters returns InfiniBand's standard counters.
func portCounters(totals map[string]uint64) map[string]uint64 {
	const wordSize = 4
	return map[string]uint64{
		"port_xmit_data": totals["bytes_sent"] / wordSize, "port_rcv_data": totals["bytes_received"] / wordSize,
		"port_xmit_packets": totals["packets_sent"], "port_rcv_packets": totals["packets_received"],
		"port_xmit_discards": totals["send_errors"], "port_rcv_errors": totals["dropped_malformed"] + totals["dropped_icrc"],
		"excessive_buffer_overrun_errors": totals["dropped_overflow"],
		// These count what happens only on an InfiniBand link.
		"symbol_error": 0, "link_error_recovery": 0, "link_downed": 0, "local_link_integrity_errors": 0, "VL15_dropped": 0,
		"port_rcv_remote_physical_errors": 0, "port_rcv_switch_relay_errors": 0, "port_rcv_constraint_errors": 0,
		"port_xmit_constraint_errors": 0, "port_xmit_wait": 0,
	}
}

func counterFiles(totals map[string]uint64) map[string]string {
	files := map[string]string{}
	for name, count := range portCounters(totals) {
		files["ports/1/counters/"+name] = strconv.FormatUint(count, 10)
	}
	for name, count := range HardwareCounters(totals) {
		files["ports/1/hw_counters/"+name] = strconv.FormatUint(count, 10)
	}
	return files
}
