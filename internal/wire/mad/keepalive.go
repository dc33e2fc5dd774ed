package mad

// KeepaliveKind is a keepalive's question or answer.
type KeepaliveKind uint8

// The kinds. A receiver ignores any other.
const (
	KeepaliveAsk       KeepaliveKind = iota + 1
	KeepaliveAlive                   // the device is there, and has connections with the asker
	KeepaliveGone                    // another device answers in its place
	KeepaliveForgotten               // the device is there, but has no connection with the asker
	KeepalivePowerCut                // an injected power cut is ending the asker: take it for silent, not for gone
)

// Keepalive asks or tells whether a softverbs device still exists. It travels as an MRA about no
// particular message, which another stack would drop, and is told from one by its private data.
// Only the top byte of each communication ID, the device's slot, matters.
type Keepalive struct {
	IDs
	Kind KeepaliveKind
	// Asker and Target are GUIDs. An answer repeats them.
	Asker, Target uint64
}

// keepaliveMagic ends with the format's version.
const keepaliveMagic = "softverbs\x01"

func isKeepalive(b []byte) bool {
	return Subject(b[8]>>6) == AboutOther && string(b[10:20]) == keepaliveMagic
}

func (*Keepalive) attribute() uint16 { return attrMRA }

func (m *Keepalive) encode(b []byte) {
	m.IDs.encode(b)
	b[8] = uint8(AboutOther) << 6
	copy(b[10:], keepaliveMagic)
	b[20] = uint8(m.Kind)
	be.PutUint64(b[24:], m.Asker)
	be.PutUint64(b[32:], m.Target)
}

func (m *Keepalive) decode(b []byte) {
	m.IDs.decode(b)
	m.Kind = KeepaliveKind(b[20])
	m.Asker = be.Uint64(b[24:])
	m.Target = be.Uint64(b[32:])
}
