package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/softverbs/softverbs/test/topology"
)

const (
	megabits  = "Mb/s"
	megabytes = "MB"
	// receiverAddr is that of every path's far end. Senders have the addresses that follow 10.9.0.10.
	receiverAddr = "10.9.0.1"
	peerPort     = 18515
)

// shapedPath is a switch whose port to the receiver is slow.
type shapedPath struct {
	megabits int
	// queue and roundTrip are in milliseconds.
	queue, roundTrip int
}

func (p shapedPath) String() string {
	text := fmt.Sprintf("%d Mb/s, %d ms queue", p.megabits, p.queue)
	if p.roundTrip > 0 {
		text += fmt.Sprintf(", %d ms round trip", p.roundTrip)
	}
	return text
}

// seconds is how long a run lasts.
func (p shapedPath) seconds() int { return 3 + p.roundTrip/8 }

func senderAddr(i int) string { return fmt.Sprint("10.9.0.", 10+i) }

// measure builds the path, and gives it to a function.
func (p shapedPath) measure(count int, use func(senders []*topology.Host, receiver *topology.Host) (float64, error)) (float64, error) {
	network := new(topology.Network)
	defer network.Close()
	hub, receiver := network.NewHost(), network.NewHost()
	if p.roundTrip > 0 {
		hub.SlowCable(receiver, "out", p.roundTrip/2)
	} else {
		hub.Cable(receiver, "out")
	}
	receiver.Do("ip addr add %s/24 dev out", receiverAddr)
	// The bucket holds a millisecond, or else two frames.
	hub.Do("ip link add hub up type bridge; ip link set out master hub; tc qdisc add dev out root tbf rate %dmbit burst %d latency %dms",
		p.megabits, max(125*p.megabits, 3200), p.queue)
	var senders []*topology.Host
	for i := range count {
		sender, cable := network.NewHost(), fmt.Sprint("in", i)
		sender.Cable(hub, cable)
		hub.Do("ip link set %s master hub", cable)
		// Frames leave singly, as on a wire, and so are counted with all of their headers.
		sender.Do("ip link set %s gso_max_segs 1; ip addr add %s/24 dev %[1]s", cable, senderAddr(i))
		senders = append(senders, sender)
	}
	if network.Err != nil {
		return 0, network.Err
	}
	return use(senders, receiver)
}

// across runs a server and its client, which is given the server's address last.
func across(sender, receiver *topology.Host, server, client []string) (string, error) {
	return against(receiver.Command(server...), func() bool { return receiver.Listens(peerPort) }, sender.Command(client...)...)
}

func iperf(sender, receiver *topology.Host, to string, seconds int) (bitsPerSecond float64, err error) {
	text, err := across(sender, receiver, []string{"iperf3", "-s", "-p", itoa(peerPort)},
		[]string{"iperf3", "-c", to, "-p", itoa(peerPort), "-l", "1M", "-t", itoa(seconds), "-J"})
	if err != nil {
		return 0, err
	}
	return field(text, "end", "sum_received", "bits_per_second")
}

// writes runs ib_write_bw, whose message rate has more digits than its bandwidth.
func writes(sender, receiver *topology.Host, from, to, link string, size, count int) (bitsPerSecond float64, err error) {
	const millionsPerSecond = 4
	program := func(addr string) []string {
		return []string{*softverbs, "run", "--link", link, "--addr", addr, "--", "ib_write_bw", "-F", "-N", "-p", itoa(peerPort), "-s", itoa(size), "-n", itoa(count)}
	}
	text, err := across(sender, receiver, program(to), append(program(from), to))
	if err != nil {
		return 0, err
	}
	rate, err := column(text, millionsPerSecond)
	return rate * 1e6 * float64(size) * 8, err
}

// byProduct is a figure that another's run has just measured.
func byProduct(unit string, value *float64) *figure {
	return &figure{unit: unit, measure: func() (float64, error) { return *value, nil }}
}

func (p shapedPath) rows() []row {
	size := min(p.megabits<<10, 64<<10)
	count := p.megabits * 1e6 / 8 * p.seconds() / size
	var sent float64
	ours := &figure{unit: megabits, measure: func() (float64, error) {
		return p.measure(1, func(senders []*topology.Host, receiver *topology.Host) (float64, error) {
			rate, err := writes(senders[0], receiver, senderAddr(0), receiverAddr, "udp", size, count)
			sent = senders[0].BytesSent("in0") / 1e6
			return rate / 1e6, err
		})
	}}
	theirs := &figure{unit: megabits, measure: func() (float64, error) {
		return p.measure(1, func(senders []*topology.Host, receiver *topology.Host) (float64, error) {
			rate, err := iperf(senders[0], receiver, receiverAddr, p.seconds())
			return rate / 1e6, err
		})
	}}
	return []row{
		{"UDP", p.String(), ours, "TCP, `iperf3`", theirs, 0.8},
		{"UDP", p.String() + ": bytes sent", byProduct(megabytes, &sent), "the payload", byProduct(megabytes, new(float64(size*count)/1e6)), 1.2},
	}
}

// sharingRow uses `softverbs bench`, which sleeps while it waits. Eight of perftest would share two cores instead.
func (p shapedPath) sharingRow() row {
	var fastest float64
	slowest := &figure{unit: megabits, measure: func() (float64, error) {
		return p.measure(8, func(senders []*topology.Host, receiver *topology.Host) (float64, error) {
			const server = receiverAddr + ":7471"
			receiver.Start(*softverbs, "bench", "serve", "--link=udp", "--listen", server)
			for start := time.Now(); !strings.Contains(receiver.Proc("udp"), ":12B7") && time.Since(start) < timeLimit; {
				time.Sleep(10 * time.Millisecond)
			}
			rates, failures := make([]float64, len(senders)), make([]error, len(senders))
			var all sync.WaitGroup
			for i, sender := range senders {
				all.Go(func() {
					text, err := output(sender.Command(*softverbs, "bench", "write", server, "--link=udp", "--depth=8", "--duration=6s", "--json")...)
					if err == nil {
						rates[i], err = field(text, "gbit_per_s")
					}
					failures[i] = err
				})
			}
			all.Wait()
			fastest = slices.Max(rates) * 1e3
			return slices.Min(rates) * 1e3, errors.Join(failures...)
		})
	}}
	return row{"UDP", p.String() + ": the slowest of 8 senders", slowest, "the fastest", byProduct(megabits, &fastest), 0.67}
}

// streamRow compares the TCP link with plain TCP, between two hosts or within one.
func streamRow(work string, hosts int) row {
	on := func(use func(sender, receiver *topology.Host, from, to string) (float64, error)) *figure {
		return &figure{unit: gigabits, swings: true, measure: func() (float64, error) {
			network := new(topology.Network)
			defer network.Close()
			sender, from, to := network.NewHost(), "127.0.0.1", "127.0.0.1"
			receiver := sender
			if hosts == 2 {
				receiver = network.NewHost()
				from = senderAddr(0)
				to = receiverAddr
				sender.Cable(receiver, "veth")
				sender.Do("ip addr add %s/24 dev veth", from)
				receiver.Do("ip addr add %s/24 dev veth", to)
			}
			if network.Err != nil {
				return 0, network.Err
			}
			rate, err := use(sender, receiver, from, to)
			return rate / 1e9, err
		}}
	}
	ours := on(func(sender, receiver *topology.Host, from, to string) (float64, error) {
		return writes(sender, receiver, from, to, "tcp", mebibyte, 3000)
	})
	theirs := on(func(sender, receiver *topology.Host, _, to string) (float64, error) {
		return iperf(sender, receiver, to, 1)
	})
	return row{"TCP", work, ours, "TCP, `iperf3 -l 1M`", theirs, 0.9}
}

func networkComparisons() (rows []row) {
	for _, p := range []shapedPath{{1, 50, 0}, {1, 1000, 0}, {100, 1, 0}, {100, 50, 0}, {1000, 1, 0}, {1000, 50, 0}, {100, 5, 40}, {100, 50, 40}} {
		rows = append(rows, p.rows()...)
	}
	for _, p := range []shapedPath{{100, 50, 0}, {1000, 1, 0}, {1000, 50, 0}} {
		rows = append(rows, p.sharingRow())
	}
	return append(rows, streamRow("1 MiB write, on loopback", 1), streamRow("1 MiB write, across a veth with an MTU of 1500", 2))
}
