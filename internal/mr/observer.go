package mr

import "github.com/softverbs/softverbs/internal/mr/spans"

// Observer follows a table's keys, and the accesses through their views. It is not told of those
// through LookupMR.
type Observer interface {
	// Registered is called for each new key, with the memory that a card would pin for it.
	Registered(key *MKey, pinned spans.Span)
	Deregistering(key *MKey)
	// Reading is called before the device reads memory.
	Reading(memory []byte)
	// Writing is called before the device writes data to memory. data is nil if it isn't known.
	Writing(memory, data []byte)
}

func (k *MKey) notifyRegistered() {
	if o := k.pd.table.Observer; o != nil {
		o.Registered(k, k.pinned())
	}
}

func (k *MKey) notifyDeregistering() {
	if o := k.pd.table.Observer; o != nil {
		o.Deregistering(k)
	}
}

func (v View) notifyRead() {
	if o := v.key.pd.table.Observer; o != nil {
		v.eachRun(func(memory []byte, _ uint64) { o.Reading(memory) })
	}
}

func (v View) notifyWrite(data []byte) {
	if o := v.key.pd.table.Observer; o != nil {
		v.First(len(data)).tellWrite(o, data)
	}
}

// NotifyChange is called before an atomic operation on the view's Bytes.
func (v View) NotifyChange() {
	if o := v.key.pd.table.Observer; o != nil {
		v.tellWrite(o, nil)
	}
}

func (v View) tellWrite(o Observer, data []byte) {
	v.eachRun(func(memory []byte, offset uint64) {
		if data == nil || v.key.signature != nil {
			o.Writing(memory, nil)
		} else {
			o.Writing(memory, data[offset:][:len(memory)])
		}
	})
}

// eachRun visits the view's memory, with each run's offset in the view. A signature moves data about,
// so all of its key's memory is visited. An indirect key that is scattered has none of its own: it
// goes through the views of other keys.
func (v View) eachRun(visit func(memory []byte, offset uint64)) {
	if memory := v.Bytes(); memory != nil {
		visit(memory, 0)
		return
	}
	if v.key.signature != nil {
		for _, buffer := range v.key.active.buffers {
			visit(buffer, 0)
		}
		return
	}
	for done := uint64(0); v.key.kind == Fast && done < v.length; {
		run := v.key.pages.run(v.offset+done, v.length-done)
		visit(run, done)
		done += uint64(len(run))
	}
}
