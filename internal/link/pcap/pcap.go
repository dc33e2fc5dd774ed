// Package pcap records the packets of a link in a file that Wireshark reads.
package pcap

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/wire"
)

// capture records a link's packets in a pcap file. A socket shows no IP or UDP header and shared
// memory has none, so those and the ICRC are made up afresh.
type capture struct {
	link.Link
	file     *os.File
	report   func(error)
	addr     netip.Addr
	receiver link.Receiver
	route    link.Route
	flow     wire.Flow
	batch    []byte
}

const (
	pcapNanoseconds = 0xa1b23c4d
	pcapVersion     = 2 | 4<<16
	pcapSnapLength  = 1 << 18
	pcapRawIP       = 101
	sourcePort      = 0xc000
	defaultHopLimit = 64
	maxBatch        = 1 << 20
	maxSegment      = 60 << 10
)

var le = binary.LittleEndian

// Capture returns a link that records what passes through inner, and closes inner when it is closed.
// It appends to the file, so that all the processes of a program can share one. report is told if
// the capture has to stop.
func Capture(inner link.Link, path string, report func(error)) (link.Link, error) {
	file, err := openCapture(path)
	if err != nil {
		return nil, fmt.Errorf("start the capture: %w", err)
	}
	inner.ReportHopLimits()
	return &capture{Link: inner, file: file, report: report, addr: inner.Info().Addr}, nil
}

func openCapture(path string) (file *os.File, err error) {
	var header []byte
	for _, word := range []uint32{pcapNanoseconds, pcapVersion, 0, 0, pcapSnapLength, pcapRawIP} {
		header = le.AppendUint32(header, word)
	}
	if file, err = fds.OpenFile(path, os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o600); err != nil {
		return nil, err
	}
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX) // only a race to be first depends on it
	found := make([]byte, len(header))
	if n, _ := file.ReadAt(found, 0); n == 0 {
		_, err = file.Write(header)
	} else if string(found) != string(header) {
		err = fmt.Errorf("%s exists, and is not a capture of softverbs': name another file", path)
	}
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	if err != nil {
		return nil, errors.Join(err, fds.CloseFile(file))
	}
	return file, nil
}

// Segment keeps each packet within what an IP header can describe.
func (c *capture) Segment(to *link.Route) int { return min(c.Link.Segment(to), maxSegment) }

func (c *capture) Send(to *link.Route, header []byte, payload [][]byte) error {
	c.route = *to
	c.route.AtFlush = true
	err := c.Link.Send(&c.route, header, payload)
	if err == nil {
		c.record(&link.Packet{Source: cmp.Or(to.Source, c.addr), Dest: to.Addr, TrafficClass: to.TrafficClass, HopLimit: to.HopLimit}, header, payload)
	}
	return err
}

func (c *capture) Receive(r link.Receiver) int {
	c.receiver = r
	return c.Link.Receive(c)
}

func (c *capture) Dropped(from netip.Addr, cause error) { c.receiver.Dropped(from, cause) }

func (c *capture) Deliver(p *link.Packet) {
	if p.Data.Validate() == nil {
		c.record(p, p.Data[:p.Data.BTH().Opcode().HeaderSize()], [][]byte{p.Payload()})
	} else if len(p.Data) >= wire.BTHSize+p.Data.BTH().Pad() {
		c.record(p, p.Data[:len(p.Data)-p.Data.BTH().Pad()], nil)
	}
	c.receiver.Deliver(p)
}

func (c *capture) record(p *link.Packet, header []byte, payload [][]byte) {
	if c.file == nil {
		return
	}
	size := wire.SealedSize(header, payload)
	hops := p.HopLimit
	if hops == 0 {
		hops = defaultHopLimit
	}
	frame := wire.AppendIP(nil, p.Source, p.Dest, p.TrafficClass, hops, 0, wire.UDPHeaderSize+size)
	frame = wire.AppendUDP(frame, sourcePort, wire.UDPPort, wire.UDPHeaderSize+size)
	frame = append(frame, make([]byte, size)...)
	c.flow.Set(netip.AddrPortFrom(p.Source, sourcePort), netip.AddrPortFrom(p.Dest, wire.UDPPort))
	if c.flow.Seal(frame[len(frame)-size:], header, payload, 0) != nil {
		return
	}
	now := time.Now()
	for _, word := range []int{int(now.Unix()), now.Nanosecond(), len(frame), len(frame)} {
		c.batch = le.AppendUint32(c.batch, uint32(word))
	}
	c.batch = append(c.batch, frame...)
	if len(c.batch) > maxBatch {
		c.write()
	}
}

func (c *capture) Flush() {
	c.write() // first, so that a packet is recorded before its answer can be
	c.Link.Flush()
}

func (c *capture) write() {
	if len(c.batch) == 0 {
		return
	}
	_, err := c.file.Write(c.batch)
	c.batch = c.batch[:0]
	if err != nil {
		c.report(fmt.Errorf("the capture has stopped: %w", errors.Join(err, fds.CloseFile(c.file))))
		c.file = nil
	}
}

func (c *capture) Close() (err error) {
	c.write()
	if c.file != nil {
		err = fds.CloseFile(c.file)
	}
	return errors.Join(err, c.Link.Close())
}
