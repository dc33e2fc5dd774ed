package mad

// Subject says which message an MRA or a REJ is about.
type Subject uint8

// The subjects.
const (
	AboutREQ Subject = iota
	AboutREP
	AboutOther
)

// MRA, "message receipt acknowledgement", asks for more time to answer.
type MRA struct {
	IDs
	Subject Subject
	Timeout uint8 // a five-bit code
}

func (*MRA) attribute() uint16 { return attrMRA }

func (m *MRA) encode(b []byte) {
	m.IDs.encode(b)
	b[8] = uint8(m.Subject) << 6
	b[9] = m.Timeout << 3
}

func (m *MRA) decode(b []byte) {
	m.IDs.decode(b)
	m.Subject = Subject(b[8] >> 6)
	m.Timeout = b[9] >> 3
}
