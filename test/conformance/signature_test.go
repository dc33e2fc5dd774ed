package conformance

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

// tagged lays out blocks with their tags, by the standard's rules and not by the key's code.
func tagged(data []byte, size int, p rdma.Protection) (interleaved, tags []byte) {
	for i, block := range slices.Collect(slices.Chunk(data, size)) {
		guard, ref := t10dif.CRC(block), p.RefTag
		if p.Guard == rdma.GuardIP {
			guard = t10dif.IPChecksum(block)
		}
		if p.Type != 3 {
			ref += uint32(i)
		}
		tag := binary.BigEndian.AppendUint32(nil, uint32(guard)<<16|uint32(p.AppTag))
		tag = binary.BigEndian.AppendUint32(tag, ref)
		interleaved, tags = append(append(interleaved, block...), tag...), append(tags, tag...)
	}
	return interleaved, tags
}

func signatureKey(s *side, signature rdma.Signature, data, tags []byte) (*rdma.FastKey, rdma.Buffer, rdma.Remote) {
	key := must.Get(s.pd.NewFastKey(rdma.FastKeyOptions{MaxPages: 16, Signature: true}))
	var tagBuffers [][]byte
	if tags != nil {
		tagBuffers = [][]byte{tags}
	}
	must.Do(key.MapSignature(0, signature, [][]byte{data[:100], data[100:]}, tagBuffers))
	register, local, remote := key.Register(readWrite, rdma.SameOrdering)
	s.expect(rdma.Success, register)
	return key, local, remote
}

func TestSignatureKeysInsertStripAndPassOnABadNetwork(t *testing.T) {
	forEachSeed(t, func(t *testing.T, f *rdmatest.Fabric) {
		random := f.Rand()
		a, b, _ := randomPair(t, f, 7, true)
		size := oneOf(random, 512, 4096)
		data := randomBytes(random, size*(1+random.IntN(3)))
		protection := func() *rdma.Protection {
			return &rdma.Protection{Type: uint8(1 + random.IntN(3)), Guard: rdma.Guard(random.IntN(2)), AppTag: 0x1234, RefTag: random.Uint32N(1000)}
		}
		both := protection()
		domains := oneOf(random, [2]*rdma.Protection{nil, protection()}, [2]*rdma.Protection{protection(), nil}, [2]*rdma.Protection{both, both})
		signature := rdma.Signature{BlockSize: size, Memory: domains[0], Wire: domains[1], Check: rdma.AllFields}
		onWire, inMemory := data, data
		var tags []byte
		if signature.Wire != nil {
			onWire, _ = tagged(data, size, *signature.Wire)
		}
		if signature.Memory != nil {
			inMemory, tags = tagged(data, size, *signature.Memory)
			if random.IntN(2) == 0 {
				inMemory = data
			} else {
				tags = nil
			}
		}

		// In through b's key, as responder or as requester, and out again.
		memory, tagMemory := make([]byte, len(inMemory)), slices.Clone(tags)
		clear(tagMemory)
		key, local, remote := signatureKey(b, signature, memory, tagMemory)
		copy(a.memory, onWire)
		back, backBuffer := fresh(a, len(onWire))
		if random.IntN(2) == 0 {
			a.expect(rdma.Success, rdma.Write(a.region.Slice(0, len(onWire)), remote), rdma.Read(backBuffer, remote))
		} else {
			clearing := rdma.Write(local, must.Get(a.pd.Register(back, readWrite)).Remote()).Fenced()
			b.expect(rdma.Success, rdma.Read(local, a.remote), clearing)
		}
		must.Do(key.CheckSignature())
		expectBytes(t, "the memory", memory, inMemory)
		expectBytes(t, "the separate tags", tagMemory, tags)
		expectBytes(t, "what came back", back, onWire)
	})
}

func TestAFlippedBitIsReportedAtItsBlock(t *testing.T) {
	const size, block = 512, 2
	protection := rdma.Protection{Type: 1, AppTag: 0x1234, RefTag: 100}
	for at, field := range map[int]rdma.TagField{7: rdma.GuardField, size + 1: rdma.GuardField, size + 3: rdma.AppField, size + 7: rdma.RefField} {
		withPair(t, sideOptions{}, rdma.Path{Tuning: rdma.Tuning{MTU: 256}}, func(t *testing.T, a, b *side) {
			onWire, _ := tagged(randomBytes(a.Rand(), 4*size), size, protection)
			copy(a.memory, onWire)
			a.memory[block*(size+8)+at] ^= 1
			a.memory[3*(size+8)] ^= 1 // only the first bad block is reported
			key, _, remote := signatureKey(b, rdma.Signature{BlockSize: size, Wire: &protection, Check: rdma.AllFields}, make([]byte, 4*size), nil)
			a.expect(rdma.Success, rdma.Write(a.region.Slice(0, len(onWire)), remote))
			bad, ok := errors.AsType[*rdma.SignatureError](key.CheckSignature())
			if !ok || bad.Field != field || bad.Block != block || bad.Offset != block*(size+8) || at > size && bad.Expected^bad.Actual != 1 {
				t.Fatalf("a flip at byte %d gave %+v", at, bad)
			}
			must.Do(key.CheckSignature())
		})
	}
}
