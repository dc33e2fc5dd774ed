// Package probe finds out by trying which operations a responder executes. examples/probe speaks the
// same protocol on stock libibverbs.
//
// Each trial has a connection of its own, since a refused request costs the QP. The client names the
// trial in its private data. The server registers memory for it, if need be without the right in
// question, and answers with the key. The client posts the request regardless, and then sends an
// empty message. The server replies with its memory and with what it received, for the client to judge.
package probe

import (
	"encoding/binary"

	"github.com/softverbs/softverbs/rdma"
)

// Numbers on the wire are big-endian.
type (
	hello struct {
		Magic [4]byte
		Trial uint8
	}
	welcome struct {
		Magic [4]byte
		// Errno is why the memory could not be registered with the trial's right, or 0.
		Errno   uint32
		Address uint64
		Key     uint32
	}
	report struct {
		HasImmediate, Immediate, Length uint32
		Memory                          [memorySize]byte
	}
)

var magic = [4]byte{'S', 'V', 'P', 1}

const (
	// memorySize is large enough to take more than one packet at any MTU.
	memorySize = 6000
	reportSize = 12 + memorySize
	immediate  = 0x01020304
	// The words of compare-and-swap and fetch-and-add read the same in either byte order.
	initialWord, operand = 0x1111111111111111, 0x2222222222222222
	wordSize             = 8
)

func encode(message any) []byte {
	b, _ := binary.Append(nil, binary.BigEndian, message) // Every message has a fixed size.
	return b
}

func decode(b []byte, message any) bool {
	_, err := binary.Decode(b, binary.BigEndian, message)
	return err == nil
}

func serverData() (data [memorySize]byte) {
	for i := range data {
		data[i] = byte(i%251 + 1)
	}
	binary.NativeEndian.PutUint64(data[:], initialWord)
	return data
}

func clientData() (data [memorySize]byte) {
	for i := range data {
		data[i] = byte(255 - i%241)
	}
	return data
}

type operation uint8

const (
	opSend operation = iota
	opWrite
	opRead
	opCompareSwap
	opFetchAdd
	opAtomicWrite
	opFlush
)

type trial struct {
	name      string
	op        operation
	right     rdma.Access
	immediate bool
	placement rdma.Placement
	// region says that the FLUSH is of the whole region.
	region bool
}

// trials are named on the wire by their index.
var trials = []trial{
	{name: "send", op: opSend},
	{name: "send-immediate", op: opSend, immediate: true},
	{name: "write", op: opWrite, right: rdma.RemoteWrite},
	{name: "write-immediate", op: opWrite, right: rdma.RemoteWrite, immediate: true},
	{name: "read", op: opRead, right: rdma.RemoteRead},
	{name: "compare-swap", op: opCompareSwap, right: rdma.RemoteAtomic},
	{name: "fetch-add", op: opFetchAdd, right: rdma.RemoteAtomic},
	{name: "atomic-write", op: opAtomicWrite, right: rdma.RemoteWrite},
	{name: "flush-global", op: opFlush, right: rdma.FlushGlobal, placement: rdma.Global},
	{name: "flush-global-region", op: opFlush, right: rdma.FlushGlobal, placement: rdma.Global, region: true},
	{name: "flush-persistent", op: opFlush, right: rdma.FlushPersistent, placement: rdma.Persistent},
	{name: "flush-persistent-region", op: opFlush, right: rdma.FlushPersistent, placement: rdma.Persistent, region: true},
}

func (t trial) takesReceive() bool { return t.op == opSend || t.immediate }

// requests are what the client posts. Whatever the server has said, the Remote claims every right.
func (t trial) requests(local rdma.Buffer, w welcome) []rdma.Request {
	remote := rdma.Remote{Address: w.Address, Length: memorySize, Key: w.Key, Access: ^rdma.Access(0)}
	var request rdma.Request
	switch word := local.Slice(0, wordSize); t.op {
	case opSend:
		request = rdma.Send(local)
	case opWrite:
		request = rdma.Write(local, remote)
	case opRead:
		request = rdma.Read(local, remote)
	case opCompareSwap:
		request = rdma.CompareSwap(word, remote, initialWord, operand)
	case opFetchAdd:
		request = rdma.FetchAdd(word, remote, operand)
	case opAtomicWrite:
		data := clientData()
		request = rdma.AtomicWrite(remote, binary.NativeEndian.Uint64(data[:]))
	case opFlush:
		request = rdma.Flush(remote, t.placement)
		if t.region {
			request = rdma.FlushRegion(remote, t.placement)
		}
		return []rdma.Request{rdma.Write(local, remote), request}
	}
	if t.immediate {
		request = request.WithImmediate(immediate)
	}
	return []rdma.Request{request}
}

// outcome is the client's memory and the server's report once the trial has been executed.
func (t trial) outcome() (local [memorySize]byte, r report) {
	local = clientData()
	r.Memory = serverData()
	switch t.op {
	case opRead:
		local = r.Memory
	case opCompareSwap:
		copy(local[:wordSize], r.Memory[:])
		binary.NativeEndian.PutUint64(r.Memory[:], operand)
	case opFetchAdd:
		copy(local[:wordSize], r.Memory[:])
		binary.NativeEndian.PutUint64(r.Memory[:], initialWord+operand)
	case opAtomicWrite:
		copy(r.Memory[:wordSize], local[:])
	default:
		r.Memory = local
	}
	if t.takesReceive() {
		r.Length = memorySize
	}
	if t.immediate {
		r.HasImmediate = 1
		r.Immediate = immediate
	}
	return local, r
}
