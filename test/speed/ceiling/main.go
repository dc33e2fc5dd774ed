// Command ceiling measures the most that a RoCEv2-shaped stream can move over loopback UDP. Each
// packet costs one copy in, a CRC at each end and one copy out, on two spinning threads, with no
// protocol but a count of the packets received.
//
//	go run ./test/speed/ceiling [-mtu 4096] [-batch 15]
package main

import (
	"encoding/binary"
	"flag"
	"fmt"
	"hash/crc32"
	"log"
	"runtime"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A packet has room for a BTH before its payload, and ends with a CRC.
	headerSize = 12
	crcSize    = 4
	// maxDatagram is the most that one UDP datagram over IPv4 holds, with GSO too.
	maxDatagram = 65507
	regionSize  = 1 << 20
	duration    = 2 * time.Second
)

var (
	mtu   = flag.Int("mtu", 4096, "payload bytes per packet")
	batch = flag.Int("batch", 15, "packets per system call; 1 turns GSO and GRO off")
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func open() (int, unix.Sockaddr) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0)
	check(err)
	check(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20))
	check(unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	addr, err := unix.Getsockname(fd)
	check(err)
	return fd, addr
}

// receive returns 0 if nothing waits. The raw call keeps Go's scheduler out of the measurement.
func receive(fd int, buffer []byte) int {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), 0, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

// respond checks and places packets for ever, and tells the sender how many have come.
func respond(fd int, sender unix.Sockaddr, packetSize, maxInFlight int) {
	runtime.LockOSThread()
	buffer := make([]byte, 1<<16)
	region := make([]byte, regionSize)
	var received, acked int
	for {
		for packet := range slices.Chunk(buffer[:receive(fd, buffer)], packetSize) {
			covered := packet[:packetSize-crcSize]
			if crc32.ChecksumIEEE(covered) != binary.LittleEndian.Uint32(packet[len(covered):]) {
				log.Fatal("a packet has a bad CRC")
			}
			copy(region[received*(*mtu)%regionSize:], covered[headerSize:])
			received++
		}
		if received-acked >= maxInFlight/4 {
			check(unix.Sendto(fd, binary.LittleEndian.AppendUint64(nil, uint64(received)), 0, sender))
			acked = received
		}
	}
}

// stream sends packets for the duration, and returns how many were acknowledged.
func stream(fd int, responder unix.Sockaddr, packetSize, maxInFlight int) (acked int) {
	runtime.LockOSThread()
	region := make([]byte, regionSize)
	for i := range region {
		region[i] = byte(i)
	}
	buffer := make([]byte, *batch*packetSize)
	ack := make([]byte, 8)
	sent := 0
	for start := time.Now(); time.Since(start) < duration; {
		if sent+*batch-acked > maxInFlight {
			if receive(fd, ack) == len(ack) {
				acked = int(binary.LittleEndian.Uint64(ack))
			}
			continue
		}
		for packet := range slices.Chunk(buffer, packetSize) {
			covered := packet[:packetSize-crcSize]
			copy(covered[headerSize:], region[sent*(*mtu)%regionSize:])
			binary.LittleEndian.PutUint32(packet[len(covered):], crc32.ChecksumIEEE(covered))
			sent++
		}
		check(unix.Sendto(fd, buffer, 0, responder))
	}
	return acked
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	packetSize := headerSize + *mtu + crcSize
	if *mtu < 1 || *batch < 1 || *batch > maxDatagram/packetSize {
		log.Fatalf("-mtu and -batch must be positive, and a batch must fit in %d bytes", maxDatagram)
	}
	sender, senderAddr := open()
	responder, responderAddr := open()
	if *batch > 1 {
		check(unix.SetsockoptInt(sender, unix.IPPROTO_UDP, unix.UDP_SEGMENT, packetSize))
		check(unix.SetsockoptInt(responder, unix.IPPROTO_UDP, unix.UDP_GRO, 1))
	}
	// Nothing is sent again, so the packets in flight must fit the responder's socket.
	room, err := unix.GetsockoptInt(responder, unix.SOL_SOCKET, unix.SO_RCVBUF)
	check(err)
	maxInFlight := max(min(room/(4*packetSize), 256), 2*(*batch))
	go respond(responder, senderAddr, packetSize, maxInFlight)
	acked := stream(sender, responderAddr, packetSize, maxInFlight)
	fmt.Printf("%.1f Gb/s\n", float64(acked*(*mtu)*8)/float64(duration))
}
