package main

import (
	"strconv"

	"github.com/dustin/go-humanize/english"
)

// row compares one of our figures with a peer's.
type row struct {
	link, work string
	ours       *figure
	peer       string
	theirs     *figure
	// target is the least acceptable ratio, or for a time the greatest. It is 0 if there is none.
	target float64
}

const mebibyte = 1 << 20

func comparisons() []row {
	var (
		udpWrite, udpRead = bandwidth("write", "udp", mebibyte), bandwidth("read", "udp", mebibyte)
		sends             = map[string]*figure{"udp": latency("send", "udp", 8), "shm": latency("send", "shm", 8)}
		udpCeiling        = ceilingFigure()
		shmPeer           = ucx("sm", "tag_bw", mebibyte, gigabits)
		shmPeerLatency    = ucx("sm", "tag_lat", 8, microseconds)
		shmPeerRate       = ucx("sm", "tag_bw", 8, millions)
		appends, local    = durableAppend()
		rows              = []row{
			{"UDP", "1 MiB write", udpWrite, "UDP ceiling", udpCeiling, 0.85},
			{"UDP", "1 MiB read", udpRead, "UDP ceiling", udpCeiling, 0.85},
			{"UDP", "1 MiB write, from Go", fromGo(gigabits, "write", "--link=udp", "--size=1MiB"), "UDP ceiling", udpCeiling, 0.7},
			{"UDP", "1 MiB write", udpWrite, "UCX over TCP, `ucp_put_bw`", ucx("tcp", "ucp_put_bw", mebibyte, gigabits), 3},
			{"UDP", "1 MiB read", udpRead, "UCX over TCP, `ucp_get`", ucx("tcp", "ucp_get", mebibyte, gigabits), 3},
			{"UDP", "1 MiB write", udpWrite, "TCP, `iperf3 -l 1M`", bulkTCP(), 0.85},
			{"UDP", "1 MiB send", bandwidth("send", "udp", mebibyte), "UCX over TCP, `tag_bw`", ucx("tcp", "tag_bw", mebibyte, gigabits), 0},
			{"UDP", "8 B write latency", latency("write", "udp", 8), "UCX over TCP, `ucp_put_lat`", ucx("tcp", "ucp_put_lat", 8, microseconds), 0.6},
			{"UDP", "8 B send latency", sends["udp"], "UCX over TCP, `tag_lat`", ucx("tcp", "tag_lat", 8, microseconds), 1.1},
			{"UDP", "8 B write rate, lists of 32", writeRate("udp"), "UCX over TCP, `ucp_put_bw`", ucx("tcp", "ucp_put_bw", 8, millions), 8},
			{"UDP", "1 MiB write at 1% loss", bandwidth("write", "udp", mebibyte, "--faults=loss=1%"), "without loss", udpWrite, 0.3},
			{"UDP", "1 MiB write, buffers of 212,992 B", bandwidth("write", "udp", mebibyte, "--socket-buffer=212992"), "buffers of 4 MiB", udpWrite, 0.5},
			{"shm", "1 MiB write", bandwidth("write", "shm", mebibyte), "UCX shared memory, `tag_bw`", shmPeer, 1},
			{"shm", "1 MiB read", bandwidth("read", "shm", mebibyte), "UCX shared memory, `tag_bw`", shmPeer, 1},
			{"shm", "1 MiB send", bandwidth("send", "shm", mebibyte), "UCX shared memory, `tag_bw`", shmPeer, 1},
			{"shm", "8 B send latency", sends["shm"], "UCX shared memory, `tag_lat`", shmPeerLatency, 1.5},
			{"shm", "8 B send latency, from Go", fromGo(microseconds, "send", "--link=shm", "--latency"), "UCX shared memory, `tag_lat`", shmPeerLatency, 2},
			{"shm", "8 B write rate, lists of 32", writeRate("shm"), "UCX shared memory, `tag_bw`", shmPeerRate, 0},
			{"shm", "8 B write rate, single posts", singleWriteRate("shm"), "UCX shared memory, `tag_bw`", shmPeerRate, 0.8},
			{"shm", "4 KiB durable log append", appends, "local write and `fdatasync`, twice", local, 1.3},
			{"shm", "8 B READ of a target that computes, 99th percentile", readFromTarget("bound"), "of one that sleeps", readFromTarget("idle"), 0},
			{"shm", "NVMe-oF 4 KiB random reads", nvmfReads(millions, "shm", true, "--size=4k", "--random"), "`fio` with `psync` on the file", fioReads(), 1},
		}
	)
	for _, connections := range []int{1, 50} {
		work := "`epoll` echo, " + english.Plural(connections, "connection", "")
		overTCP := echo("", connections)
		rows = append(rows,
			row{"shm", work, echo("shm", connections), "TCP, the same program", overTCP, 1.2},
			row{"UDP", work, echo("udp", connections), "TCP, the same program", overTCP, 0.7})
	}
	for _, op := range []string{"write", "read", "send"} {
		rows = append(rows, row{"auto", "64 KiB " + op + " under `check`", defaultBandwidth("check", op), "under `run`", defaultBandwidth("run", op), 0.2})
	}
	for _, link := range []string{"udp", "shm"} {
		name := link
		nvmfTarget := 0.7
		if link == "udp" {
			name = "UDP"
			nvmfTarget = 0.6
		}
		flag := "--link=" + link
		random := []string{"--size=4k", "--random"}
		rows = append(rows,
			row{name, "8 B send latency, by completion events", latency("send", link, 8, "-e"), "polling", sends[link], 0},
			row{name, "64 KiB write on 1,000 QPs, from Go", fromGo(gigabits, "write", flag, "--qps=1000"), "one QP", fromGo(gigabits, "write", flag), 0.7},
			row{name, "64 KiB write by two threads, each to itself, on two shards", threads(link, 2), "one shard", threads(link, 1), 0},
			row{name, "NVMe-oF 128 KiB reads", nvmfReads(gigabits, link, true), "128 KiB write, from Go", fromGo(gigabits, "write", flag, "--size=128k", "--depth=32"), nvmfTarget},
			row{name, "NVMe-oF 4 KiB random reads, offloaded", nvmfReads(millions, link, true, random...), "not offloaded", nvmfReads(millions, link, false, random...), 1})
	}
	return rows
}

// chart plots figures against size.
type chart struct {
	file, title string
	sizes       []int
	lines       []line
}

type line struct {
	name   string
	points []*figure
}

func (c *chart) add(name string, at func(size int) *figure) {
	l := line{name: name}
	for _, size := range c.sizes {
		l.points = append(l.points, at(size))
	}
	c.lines = append(c.lines, l)
}

// plots leaves out the sizes that the table has.
func plots() []chart {
	speed := chart{file: "bandwidth.svg", title: "Send bandwidth (Gb/s)", sizes: []int{256, 4 << 10, 64 << 10, 4 << 20}}
	delay := chart{file: "latency.svg", title: "Send latency, half a round trip (µs)", sizes: []int{16, 1 << 10, 64 << 10}}
	for _, l := range []struct{ ours, theirs, name string }{{"udp", "tcp", "TCP"}, {"shm", "sm", "shared memory"}} {
		speed.add("softverbs, "+l.ours, func(size int) *figure { return bandwidth("send", l.ours, size) })
		speed.add("UCX, "+l.name, func(size int) *figure { return ucx(l.theirs, "tag_bw", size, gigabits) })
		delay.add("softverbs, "+l.ours, func(size int) *figure { return latency("send", l.ours, size) })
		delay.add("UCX, "+l.name, func(size int) *figure { return ucx(l.theirs, "tag_lat", size, microseconds) })
	}
	return []chart{speed, delay}
}

func itoa(n int) string { return strconv.Itoa(n) }
