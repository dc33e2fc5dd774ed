package mr

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Ordering is a request for a fast-registration key's relaxed ordering.
type Ordering uint8

// The requests. OrderingUnchanged gives a new key the default: relaxed, where the device has that.
const (
	OrderingUnchanged Ordering = iota
	OrderingRelaxed
	OrderingStrict
)

func (o Ordering) apply(relaxed bool, c *verbs.Caps) bool {
	if o != OrderingUnchanged {
		relaxed = o == OrderingRelaxed
	}
	return relaxed && (c.RelaxedWrite || c.RelaxedRead)
}

// layout is the memory that a key will get at its next registration.
type layout struct {
	start, length uint64
	pages         pageList
	signature     *t10dif.Mapping
	// buffers is all of the memory, with any tags.
	buffers [][]byte
	claims  []*claim
	holes   []hole
}

// NewFastKey allocates a Fast or Signature key that can map up to maxPages pages.
func (pd *PD) NewFastKey(kind Kind, maxPages int, ordering Ordering) (*MKey, error) {
	c := pd.table.caps
	switch {
	case kind != Fast && kind != Signature, ordering > OrderingStrict:
		return nil, errs.Invalid("unknown kind of key or ordering")
	case !c.FastRegistration:
		return nil, c.Missing(syscall.EOPNOTSUPP, "fast registration")
	case kind == Signature && !c.Signatures:
		return nil, c.Missing(syscall.EOPNOTSUPP, "signature keys (T10-DIF)")
	case maxPages < 1 || maxPages > c.MaxFastPages:
		return nil, errs.Invalid("a key maps 1 to %d pages with profile %s, not %d", c.MaxFastPages, c.Profile, maxPages)
	}
	key := &MKey{kind: kind, maxPages: maxPages, relaxed: ordering.apply(true, c)}
	return key, pd.add(key)
}

// Map sets the memory for a Fast key's next registration: buffers, end to end, from address start.
func (k *MKey) Map(start uint64, buffers [][]byte) error {
	pages, err := k.pageList(Fast, buffers)
	if err != nil {
		return err
	}
	return k.stage(layout{start: start, length: uint64(pages.Len()), pages: pages}, buffers)
}

// MapSignature is Map for a Signature key. Requests address the data as it is on the wire.
func (k *MKey) MapSignature(start uint64, config t10dif.Config, data, tags [][]byte) error {
	dataPages, err := k.pageList(Signature, data)
	if err != nil {
		return err
	}
	var tagPages t10dif.Memory
	if len(tags) > 0 {
		if tagPages, err = k.pageList(Signature, tags); err != nil {
			return err
		}
	}
	signature, err := t10dif.NewMapping(config, dataPages, tagPages)
	if err != nil {
		return err
	}
	return k.stage(layout{start: start, length: uint64(signature.Len()), signature: signature}, slices.Concat(data, tags))
}

func (k *MKey) pageList(kind Kind, buffers [][]byte) (pageList, error) {
	if k.freed || k.kind != kind {
		return nil, errs.Invalid("key %#x is closed, or of the wrong kind: only a signature key takes a signature, and it needs one", k.value)
	}
	list, pages := newPageList(buffers)
	if pages == 0 || pages > k.maxPages {
		return nil, errs.Invalid("the buffers touch %d pages of %d bytes, but key %#x maps 1 to %d", pages, pageSize, k.value, k.maxPages)
	}
	return list, nil
}

func (k *MKey) stage(next layout, buffers [][]byte) error {
	if next.start+next.length-1 < next.start {
		return errs.Invalid("%d bytes at %#x wrap around the end of the address space", next.length, next.start)
	}
	next.buffers = slices.Clone(buffers)
	k.claimLayout(&next)
	k.staged = &next
	return nil
}

// TakeSignatureError returns the first bad block since the last call or registration, or nil.
func (k *MKey) TakeSignatureError() *t10dif.Error {
	if k.signature == nil {
		return nil
	}
	return k.signature.TakeError()
}

// Registration is what a fast-registration request asks for.
type Registration struct {
	// Key is the key's next value: its own index, with any tag.
	Key      wire.Key
	Access   verbs.Access
	Ordering Ordering
}

const fastAccess = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic | verbs.FlushGlobal

// CheckRegistration finds what is wrong with a request when it is posted.
func (pd *PD) CheckRegistration(r Registration) error {
	c := pd.table.caps
	key, err := pd.Find(r.Key)
	switch {
	case err != nil:
		return errs.Invalid("%v", err)
	case key.staged == nil:
		return errs.Invalid("key %#x has no page list: map one first", r.Key)
	case r.Ordering > OrderingStrict:
		return errs.Invalid("unknown ordering %d", r.Ordering)
	case r.Ordering.apply(key.relaxed, c) != key.relaxed && !c.CanChangeRelaxed():
		return c.Missing(syscall.EINVAL, "changing relaxed ordering by fast registration")
	}
	if _, err := c.CheckRegion(r.Access, false); err != nil {
		return err
	}
	if extra := r.Access &^ fastAccess; extra != 0 {
		return errs.Invalid("a fast registration can't grant %v", extra)
	}
	return nil
}

// Activate executes a fast-registration request.
func (pd *PD) Activate(r Registration) error {
	if err := pd.CheckRegistration(r); err != nil {
		return err
	}
	key, _ := pd.Find(r.Key)
	if key.valid {
		return fmt.Errorf("key %#x is still registered: invalidate it first", key.value)
	}
	key.value = r.Key
	key.valid = true
	key.access = r.Access
	key.relaxed = r.Ordering.apply(key.relaxed, pd.table.caps)
	key.active = key.staged
	key.start = key.staged.start
	key.length = key.staged.length
	key.pages = key.staged.pages
	key.signature = key.staged.signature
	_ = key.TakeSignatureError() // that of the last use
	return nil
}

// StagedRange returns the addresses that the next registration will have.
func (k *MKey) StagedRange() (start, length uint64) { return k.staged.start, k.staged.length }
