package mr

import (
	"fmt"
	"math"
	"syscall"

	"github.com/softverbs/softverbs/internal/mr/blocksig"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// IndirectSpec is what is fixed when an indirect key is made.
type IndirectSpec struct {
	MaxEntries int
	// Signature lets the key have a signature, and RemoteInvalidate lets a peer invalidate it.
	Signature, RemoteInvalidate bool
}

// indirectState is the rest of an Indirect key. Accesses change it, so all QPs of the key's domain
// must be on one shard, whose lock guards it.
type indirectState struct {
	IndirectSpec
	layout    layoutMemory
	signature blocksig.Config
	// memory is what requests address: the layout, or a mapping over it.
	memory t10dif.Memory
	// firstError is the first bad block that the program has not asked about.
	firstError *blocksig.Error
	// stop says that there has been a bad block since takeStop or the last configuration.
	stop bool
}

// NewIndirectKey allocates an Indirect key, which grants nothing until it is configured. Its tag is 0.
func (pd *PD) NewIndirectKey(spec IndirectSpec) (*MKey, error) {
	if c := pd.table.caps; spec.Signature && !c.Signatures {
		return nil, c.Missing(syscall.EOPNOTSUPP, "signature keys")
	}
	key := &MKey{kind: Indirect, indirect: &indirectState{IndirectSpec: spec}}
	key.indirect.layout = layoutMemory{NewLayout(nil, 0), key}
	if err := pd.add(key); err != nil {
		return nil, err
	}
	key.value &^= math.MaxUint8
	return key, nil
}

// Configuration is what a request changes in an indirect key. What is nil stays as it was.
type Configuration struct {
	// Key is the key's next value: its own index, with any tag.
	Key    wire.Key
	Access *verbs.Access
	Layout *Layout
	// Signature replaces the key's, after ResetSignature has removed it.
	Signature      *blocksig.Config
	ResetSignature bool
}

const indirectAccess = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic

// CheckConfiguration finds what is wrong with a request when it is posted.
func (pd *PD) CheckConfiguration(c *Configuration) error {
	if c.Access != nil && *c.Access&^indirectAccess != 0 {
		return errs.Invalid("an indirect key can't grant %v", *c.Access&^indirectAccess)
	}
	// A key of another domain passes here and fails when the request is executed, as on a card.
	key := pd.table.keys.find(c.Key)
	switch {
	case key == nil || key.kind != Indirect:
		return errs.Invalid("key %#x is not an indirect key", c.Key)
	case c.Signature != nil && !key.indirect.Signature:
		return errs.Invalid("key %#x was not made for block signatures", c.Key)
	case c.Layout == nil:
		return nil
	case len(c.Layout.entries) > key.indirect.MaxEntries:
		return errs.New(syscall.ENOMEM, "the layout has %d entries, but key %#x was made for %d", len(c.Layout.entries), c.Key, key.indirect.MaxEntries)
	case c.Signature != nil && c.Layout.length > math.MaxUint32:
		return errs.Invalid("a key with a signature covers less than 4 GiB, not %d bytes", c.Layout.length)
	}
	return nil
}

// Configure executes a request that configures an indirect key, which may be valid already.
func (pd *PD) Configure(c *Configuration) error {
	key, err := pd.Find(c.Key)
	if err != nil {
		return err
	}
	if err := pd.CheckConfiguration(c); err != nil {
		return err
	}
	s := key.indirect
	if c.Access != nil {
		key.access = *c.Access
	}
	if c.Layout != nil {
		s.layout.Layout = c.Layout
	}
	if c.ResetSignature {
		s.signature = blocksig.Config{}
	}
	if c.Signature != nil {
		s.signature = *c.Signature
	}
	s.memory = s.layout
	if s.signed() {
		s.memory = blocksig.NewMapping(s.signature, s.layout, s.noteBadBlock)
	}
	s.stop = false
	key.value = c.Key
	key.valid = true
	key.length = uint64(s.memory.Len())
	return nil
}

func (s *indirectState) signed() bool { return s.signature != blocksig.Config{} }

func (s *indirectState) noteBadBlock(e blocksig.Error) {
	s.stop = true
	if s.firstError == nil {
		s.firstError = &e
	}
}

// TakeBadBlock returns an Indirect key's first bad block since the last call, or nil.
func (k *MKey) TakeBadBlock() (*blocksig.Error, error) {
	if !k.indirect.Signature {
		return nil, errs.Invalid("key %#x was not made for block signatures", k.value)
	}
	first := k.indirect.firstError
	k.indirect.firstError = nil
	return first, nil
}

func (k *MKey) takeStop() bool {
	if k.kind != Indirect || !k.indirect.stop {
		return false
	}
	k.indirect.stop = false
	return true
}

// TakeSignatureStop says, once, that an access through an lkey has met a bad block.
func (pd *PD) TakeSignatureStop(lkey wire.Key) bool {
	key := pd.table.keys.find(lkey)
	return key != nil && key.pd == pd && key.takeStop()
}

// InvalidateForPeer is Invalidate for a SEND with invalidate, which not every key allows.
func (pd *PD) InvalidateForPeer(value wire.Key, qp wire.QPN) error {
	if key := pd.table.keys.find(value); key != nil && key.kind == Indirect && !key.indirect.RemoteInvalidate {
		return fmt.Errorf("indirect key %#x was not made for remote invalidation", value)
	}
	return pd.Invalidate(value, qp)
}

// contiguous is View.Bytes for an Indirect key.
func (s *indirectState) contiguous(offset, length uint64) []byte {
	if s.signed() {
		return nil
	}
	return s.layout.contiguous(offset, length)
}

// scattered returns the memory of a key that is not one run.
func (k *MKey) scattered() t10dif.Memory {
	switch {
	case k.kind == Indirect:
		return k.indirect.memory
	case k.signature != nil:
		return k.signature
	}
	return &k.pages
}

// read copies the view's bytes as they go on the wire.
func (v View) read(into []byte) error {
	v.notifyRead()
	if memory := v.Bytes(); memory != nil {
		return dma.Copy(into, memory)
	}
	return v.key.scattered().ReadAt(into, int64(v.offset))
}
