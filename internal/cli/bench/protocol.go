package bench

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/softverbs/softverbs/rdma"
)

// hello is the private data of a connection: a run's description, or a QP that joins the run.
type hello struct {
	Magic            [4]byte
	Op               Op
	Latency          bool
	Size, Depth, QPs uint32
	// Token is 0 for the control connection.
	Token  uint64
	Memory [rdma.RemoteSize]byte
}

// welcome answers the control connection's hello.
type welcome struct {
	Token  uint64
	Memory [rdma.RemoteSize]byte
}

// summary ends a run. The peer answers with what is wrong, or with an empty message.
type summary struct{ WarmUp, Measured uint64 }

var magic = [4]byte{'S', 'V', 'B', 1}

func encode(message any) []byte {
	b, _ := binary.Append(nil, binary.BigEndian, message) // Every message has a fixed size.
	return b
}

func decode(b []byte, message any) error {
	_, err := binary.Decode(b, binary.BigEndian, message)
	return err
}

func encodeRemote(region *rdma.Region) (b [rdma.RemoteSize]byte) {
	_, _ = region.Remote().AppendBinary(b[:0]) // Only a sliced Remote can fail.
	return b
}

func (h *hello) spec() (Spec, error) {
	if h.Op > Flush {
		return Spec{}, fmt.Errorf("operation %d is unknown", h.Op)
	}
	s := Spec{Op: h.Op, Latency: h.Latency, Size: int(h.Size), Depth: int(h.Depth), QPs: int(h.QPs), Duration: time.Second}
	return s, s.Complete()
}
