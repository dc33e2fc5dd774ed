package main

import (
	"bytes"
	"cmp"
	"errors"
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
	return newFigure(unit, 1, func() (string, error) {
		port, listening := newPort()
		server := slices.Concat([]string{*softverbs, "run"}, device, []string{"--"}, args, []string{"-F", "-p", port})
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

var buildThreads = sync.OnceValues(func() (string, error) {
	return output("cc", "-O2", "-o", filepath.Join(scratch, "threads"), "test/programs/testdata/threads.c", "-libverbs", "-pthread")
})

func threads(link string, shards int) *figure {
	return newFigure(gigabits, 1, func() (string, error) {
		if _, err := buildThreads(); err != nil {
			return "", err
		}
		return output(*softverbs, "run", "--link="+link, "--shards="+itoa(shards), filepath.Join(scratch, "threads"), "2")
	}, atColumn(0))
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

// guestWrite measures a link between two processes inside the Linux guest. With no link it measures rxe.
func guestWrite(link string) *figure {
	const script = `$1 ib_write_bw $2 -F -N -s 65536 -n 600 -t 16 -p $3 >/dev/null &
		until grep -qi ":$(printf %04x $3) " /proc/net/tcp; do sleep 0.1; done
		$1 ib_write_bw $2 -F -N -s 65536 -n 600 -t 16 -p $3 --report_gbits 127.0.0.1; wait`
	return newFigure(gigabits, 1, func() (string, error) {
		if *labScript == "" {
			return "", errors.New("there is no Linux guest: SOFTVERBS_LAB is not set")
		}
		wrapper, options := "", "-x 1"
		if link != "" {
			installed, err := inGuest()
			if err != nil {
				return "", err
			}
			wrapper = installed + " run --udp-port=4792 --link=" + link + " --"
			options = "" // rxe holds UDP port 4791.
		}
		port, _ := newPort()
		return output(*labScript, "guest", "sh", "-c", script, "sh", wrapper, options, port)
	}, atColumn(3))
}

// inGuest copies the build into the guest's own memory, and returns the command there.
var inGuest = sync.OnceValues(func() (string, error) {
	const script = `root=$(dirname "$1")/..; rm -rf "$2"; mkdir "$2"; cp -r "$root/bin" "$root/lib" "$2"; "$3" guest sh -c "rm -rf /tmp/speed; cp -r $2 /tmp/speed"`
	_, err := output("sh", "-ec", script, "sh", *softverbs, filepath.Join(cmp.Or(os.Getenv("LAB"), "/tmp/linux-peer"), "share", "speed"), *labScript)
	return "/tmp/speed/bin/softverbs", err
})
