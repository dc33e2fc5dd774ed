package wire

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestTheTablesOfAnEmulatedCPUAgree(t *testing.T) {
	defer func(was bool) { emulated = was }(emulated)
	emulated = true
	data, copied := make([]byte, 300), make([]byte, 300)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	for n := range data {
		if want := portableUpdate(7, data[:n]); crcUpdate(7, data[:n]) != want || crcCopy(7, copied[:n], data[:n]) != want || !bytes.Equal(copied[:n], data[:n]) {
			t.Fatalf("%d bytes differ", n)
		}
	}
}
