package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const (
	gigabits     = "Gb/s"
	microseconds = "µs"
	millions     = "M/s"
)

// newFigure runs a program and reads a number from its output.
func newFigure(unit string, scale float64, run func() (string, error), read func(string) (float64, error)) *figure {
	return &figure{unit: unit, measure: func() (float64, error) {
		text, err := run()
		if err != nil {
			return 0, err
		}
		value, err := read(text)
		return value * scale, err
	}}
}

func atColumn(index int) func(string) (float64, error) {
	return func(text string) (float64, error) { return column(text, index) }
}

func atField(path ...string) func(string) (float64, error) {
	return func(text string) (float64, error) { return field(text, path...) }
}

// iterations gives a run of some tenths of a second.
func iterations(size int, fast, roundTrips bool) int {
	bytes, most := 1<<30, 100_000
	if fast {
		bytes = 4 << 30
		most = 1_000_000
	}
	if roundTrips {
		bytes = bytes / 8
		most = most / 4
	}
	return min(bytes/size, most)
}

func perftest(unit string, result int, device, args []string) *figure {
	return perftestUnder("run", unit, result, device, args)
}

func perftestUnder(launcher, unit string, result int, device, args []string) *figure {
	return newFigure(unit, 1, func() (string, error) {
		port, listening := newPort()
		server := slices.Concat([]string{*softverbs, launcher}, device, []string{"--"}, args, []string{"-F", "-p", port})
		return against(server, listening, append(slices.Clone(server), "127.0.0.1")...)
	}, atColumn(result))
}

func bandwidth(op, link string, size int, device ...string) *figure {
	const average = 3
	return perftest(gigabits, average, append(device, "--link="+link),
		[]string{"ib_" + op + "_bw", "--report_gbits", "-N", "-s", itoa(size), "-n", itoa(iterations(size, link == "shm", false))})
}

func latency(op, link string, size int, options ...string) *figure {
	const median = 4
	return perftest(microseconds, median, []string{"--link=" + link},
		append([]string{"ib_" + op + "_lat", "-s", itoa(size), "-n", itoa(iterations(size, link == "shm" && options == nil, true))}, options...))
}

func writeRate(link string) *figure {
	const rate = 4
	return perftest(millions, rate, []string{"--link=" + link}, []string{"ib_write_bw", "-N", "-s", "8", "-l", "32", "-Q", "32", "-n", "1600000"})
}

func singleWriteRate(link string) *figure {
	const rate = 4
	return perftest(millions, rate, []string{"--link=" + link}, []string{"ib_write_bw", "-N", "-s", "8", "-n", "1000000"})
}

// defaultBandwidth measures a perftest with its default settings, under run or check. It runs for long
// enough that check's one reading of the debugging information, for a warning, counts for little.
func defaultBandwidth(launcher, op string) *figure {
	const average = 3
	return perftestUnder(launcher, gigabits, average, nil, []string{"ib_" + op + "_bw", "--report_gbits", "-N", "-n", "80000"})
}

func ucx(transport, test string, size int, unit string) *figure {
	count := iterations(size, transport == "sm", unit == microseconds)
	if strings.HasPrefix(test, "ucp_") {
		count /= 2 // These tests are slower.
	}
	// column is where ucx_perftest prints the figure.
	column, scale := 1, 1.0
	switch unit {
	case gigabits:
		column = 5
		scale = 8 * mebibyte / 1e9
	case millions:
		column = 7
		scale = 1e-6
	}
	return newFigure(unit, scale, func() (string, error) {
		port, listening := newPort()
		server := []string{"env", "UCX_TLS=" + transport, "UCX_NET_DEVICES=lo", "ucx_perftest", "-p", port}
		return against(server, listening, append(slices.Clone(server), "127.0.0.1", "-t", test, "-s", itoa(size), "-n", itoa(count), "-w", itoa(count/20), "-f", "-v")...)
	}, atColumn(column))
}

func bulkTCP() *figure {
	return newFigure(gigabits, 1e-9, func() (string, error) {
		port, listening := newPort()
		return against([]string{"iperf3", "-s", "-B", "127.0.0.1", "-p", port}, listening, "iperf3", "-c", "127.0.0.1", "-p", port, "-l", "1M", "-t", "1", "-J")
	}, atField("end", "sum_received", "bits_per_second"))
}

func ceilingFigure() *figure {
	program := filepath.Join(scratch, "ceiling")
	build := sync.OnceValues(func() (string, error) { return output("go", "build", "-o", program, "./test/speed/ceiling") })
	return newFigure(gigabits, 1, func() (string, error) {
		if _, err := build(); err != nil {
			return "", err
		}
		return output(program)
	}, atColumn(0))
}

// built holds the C programs that have been compiled.
var built = map[string]bool{}

// fromC compiles a C file, and measures by the number that it prints under a launcher.
func fromC(unit, source string, launcher []string, args ...string) *figure {
	program := filepath.Join(scratch, strings.TrimSuffix(filepath.Base(source), ".c"))
	return newFigure(unit, 1, func() (string, error) {
		if !built[source] {
			if _, err := output("cc", "-O2", "-o", program, source, "-libverbs", "-pthread"); err != nil {
				return "", err
			}
			built[source] = true
		}
		return output(slices.Concat(launcher, []string{program}, args)...)
	}, atColumn(0))
}

func onLink(link string, flags ...string) []string {
	return append([]string{*softverbs, "run", "--link=" + link}, flags...)
}

func threads(link string, shards int) *figure {
	return fromC(gigabits, "test/programs/testdata/threads.c", onLink(link, "--shards="+itoa(shards)), "2")
}

// echo measures two event loops. With no link it measures them over TCP.
func echo(link string, connections int) *figure {
	const source = "test/speed/testdata/echo.c"
	if link == "" {
		return fromC(millions, source, nil, "tcp", itoa(connections))
	}
	return fromC(millions, source, onLink(link), "rdma", itoa(connections))
}

func readFromTarget(state string) *figure {
	return fromC(microseconds, "test/speed/testdata/busy_target.c", onLink("shm"), state)
}

// fromJSON reads a result of the softverbs command.
func fromJSON(unit string, run func() (string, error)) *figure {
	switch unit {
	case gigabits:
		return newFigure(unit, 1, run, atField("gbit_per_s"))
	case microseconds:
		return newFigure(unit, 1, run, atField("p50_us"))
	}
	return newFigure(unit, 1e-6, run, atField("ops_per_s"))
}

func runBench(args ...string) (string, error) {
	return output(slices.Concat([]string{*softverbs, "bench"}, args, []string{"--duration=500ms", "--json"})...)
}

func fromGo(unit string, args ...string) *figure {
	return fromJSON(unit, func() (string, error) { return runBench(args...) })
}

// durableAppend's two figures come from one run, which alternates them.
func durableAppend() (ours, local *figure) {
	var latest string
	ours = fromJSON(microseconds, func() (_ string, err error) {
		latest, err = runBench("append", "--size=4k")
		return latest, err
	})
	return ours, newFigure(microseconds, 1, func() (string, error) { return latest, nil }, atField("local_p50_us"))
}

var namespace = sync.OnceValues(func() (string, error) {
	path := filepath.Join(scratch, "namespace")
	return path, os.WriteFile(path, bytes.Repeat([]byte("softverbs, cached"), 4*mebibyte)[:64*mebibyte], 0o600)
})

func nvmfReads(unit, link string, offload bool, args ...string) *figure {
	return fromJSON(unit, func() (string, error) {
		path, err := namespace()
		if err != nil {
			return "", err
		}
		host := func(args ...string) []string {
			return slices.Concat([]string{*softverbs, "nvmf"}, args, []string{"127.0.0.1:4420", "--link=" + link})
		}
		serving := func() bool { _, err := output(host("discover")...); return err == nil }
		return against([]string{*softverbs, "nvmf", "serve", path, "--link=" + link, fmt.Sprint("--no-offload=", !offload)},
			serving, host(append([]string{"perf", "--depth=32", "--duration=500ms", "--json"}, args...)...)...)
	})
}

// fioReads measures what a program gets from the namespace's file without NVMe-oF.
func fioReads() *figure {
	return newFigure(millions, 1e-6, func() (string, error) {
		path, err := namespace()
		if err != nil {
			return "", err
		}
		return output("fio", "--name=local", "--filename="+path, "--ioengine=psync", "--rw=randread", "--bs=4k", "--invalidate=0",
			"--time_based", "--runtime=500ms", "--output-format=terse")
	}, func(text string) (float64, error) {
		const readIOPS = 7
		return column(strings.ReplaceAll(text, ";", " "), readIOPS)
	})
}
