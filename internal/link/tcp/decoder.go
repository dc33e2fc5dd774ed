package tcp

import (
	"cmp"
	"errors"
	"sync"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/wire"
)

// decoder turns a stream's bytes into packets. It knows nothing of sockets.
type decoder struct {
	// packet has the stream's addresses, and the headers of the frame in hand.
	packet link.Packet
	// carry is the start of a frame: less than a short one, or than a long one's headers.
	carry []byte
	long  longFrame
	// bulk says that the last frame was long, so that the next payload is best left in the socket until
	// its place is known.
	bulk bool
	// frames counts those that have ended.
	frames int
}

// longFrame is a payload that is being read. Its body goes straight to where the receiver wants it, if
// that can say. Its tail, with the padding, is kept back until all is there, since programs poll the end
// of a message.
type longFrame struct {
	// length is without the padding, and 0 between frames.
	length, pad int
	// got counts the bytes of the body and then of the tail.
	got     int
	headers [wire.MaxHeaderSize + maxPad]byte
	tail    [tailSize + maxPad]byte
	// placed is the receiver's memory, or else buffer is the decoder's. lost says that the memory was
	// withdrawn with a part of the body in it.
	placed []byte
	buffer *[maxSegment]byte
	lost   bool
}

const (
	tailSize = 64
	maxPad   = 3
	// lookAhead is how much is read beyond a long frame: the next one's headers.
	lookAhead = prefixSize + wire.MaxHeaderSize
	// scratchSize holds the longest carry and much more.
	scratchSize = 64 << 10
	// readBytes bounds one call of read.
	readBytes = 512 << 10
	// defaultHopLimit is Linux's, for the network header of a datagram.
	defaultHopLimit = 64
)

var buffers = sync.Pool{New: func() any { return new([maxSegment]byte) }}

// source is what a decoder reads.
type source interface {
	// read fills first and then second, as far as bytes wait. It fails with dma.ErrFault, and takes
	// nothing, if first can't be written.
	read(first, second []byte) (int, error)
}

// sink takes a decoder's frames.
type sink interface {
	link.Placer
	deliver(p *link.Packet)
	control(kind uint8, number uint32)
}

func (f *longFrame) body() int { return f.length - tailSize }

func (d *decoder) inFrame() bool { return d.long.length > 0 || len(d.carry) > 0 }

// read decodes a bounded number of the bytes that wait. After an error the stream is useless.
func (d *decoder) read(from source, scratch *[scratchSize]byte, to sink) error {
	for total := 0; total < readBytes; {
		f := &d.long
		var body []byte
		carried := copy(scratch[:], d.carry)
		rest := scratch[carried:]
		switch {
		case f.length > 0:
			body = d.room(to)
			if !f.lost {
				rest = rest[:f.length+f.pad-f.got-len(body)+lookAhead]
			}
		case d.bulk && carried < lookAhead:
			rest = rest[:lookAhead]
		}
		n, err := from.read(body, rest)
		if errors.Is(err, dma.ErrFault) && f.placed != nil {
			f.giveUpPlacing()
			continue
		}
		if err != nil || n == 0 {
			return err
		}
		total += n
		inBody := min(n, len(body))
		f.got += inBody
		if err := d.consume(scratch[:carried+n-inBody], to); err != nil {
			return err
		}
		if n < len(body)+len(rest) {
			break
		}
	}
	return nil
}

// room returns where the rest of the body goes. The receiver is asked each time, since a key may have gone.
func (d *decoder) room(to sink) []byte {
	f := &d.long
	if f.buffer == nil && !f.lost {
		memory := to.Destination(&d.packet, f.length)
		f.lost = f.got > 0 && dma.Address(memory) != dma.Address(f.placed)
		f.placed = memory
		if memory == nil && !f.lost {
			f.buffer = buffers.Get().(*[maxSegment]byte)
		}
	}
	switch start := min(f.got, f.body()); {
	case f.lost:
		f.placed = nil
		return nil
	case f.buffer != nil:
		return f.buffer[start:f.body()]
	default:
		return f.placed[start:f.body()]
	}
}

// giveUpPlacing leaves memory that faults to the receiver, which knows what to answer.
func (f *longFrame) giveUpPlacing() {
	f.buffer = buffers.Get().(*[maxSegment]byte)
	f.lost = dma.Copy(f.buffer[:], f.placed[:min(f.got, f.body())]) != nil
	f.placed = nil
}

// consume takes bytes that have been read, and keeps what ends no frame.
func (d *decoder) consume(data []byte, to sink) (err error) {
	for len(data) > 0 {
		var used int
		if d.long.length > 0 {
			used = d.continueLong(data, to)
		} else {
			used, err = d.startFrame(data, to)
		}
		if err != nil {
			return err
		}
		if used == 0 {
			break
		}
		data = data[used:]
	}
	d.carry = append(d.carry[:0], data...)
	return nil
}

// startFrame returns 0 if too little of the frame is there.
func (d *decoder) startFrame(data []byte, to sink) (used int, err error) {
	if len(data) < prefixSize {
		return 0, nil
	}
	p := prefix(data)
	if !p.valid() {
		return 0, errMalformed
	}
	if p.kind() != kindPacket {
		d.frames++
		to.control(p.kind(), p.number())
		return prefixSize, nil
	}
	padded := int(p.number())
	d.bulk = padded > shortPayload
	used = prefixSize + p.header()
	if !d.bulk {
		used += padded
	}
	if len(data) < used {
		return 0, nil
	}
	d.packet.TrafficClass = p.trafficClass()
	d.packet.HopLimit = cmp.Or(p.hopLimit(), defaultHopLimit)
	d.packet.Data = data[prefixSize:used:used]
	d.packet.Detached = nil
	if d.bulk {
		return used, d.startLong(padded)
	}
	d.frames++
	to.deliver(&d.packet)
	return used, nil
}

func (d *decoder) startLong(padded int) error {
	header, bth := d.packet.Data, d.packet.Data.BTH()
	if bth.Opcode().HeaderSize() != len(header) || bth.Opcode().Traits()&wire.HasPayload == 0 {
		return errMalformed
	}
	d.long = longFrame{length: padded - bth.Pad(), pad: bth.Pad()}
	d.packet.Data = d.long.headers[:copy(d.long.headers[:], header)+bth.Pad()]
	return nil
}

func (d *decoder) continueLong(data []byte, to sink) (used int) {
	f := &d.long
	room := d.room(to)
	if f.got < f.body() {
		used = min(len(data), f.body()-f.got)
		if !f.lost && dma.Copy(room, data[:used]) != nil {
			f.giveUpPlacing()
			return d.continueLong(data, to)
		}
		f.got += used
		return used
	}
	used = copy(f.tail[f.got-f.body():tailSize+f.pad], data)
	f.got += used
	if f.got == f.length+f.pad {
		d.finishLong(to)
	}
	return used
}

func (d *decoder) finishLong(to sink) {
	f := &d.long
	if f.placed != nil && dma.Place(f.placed[f.body():], f.tail[:tailSize]) != nil {
		f.giveUpPlacing()
	}
	d.packet.Detached = f.placed
	if f.buffer != nil {
		copy(f.buffer[f.body():], f.tail[:tailSize])
		d.packet.Detached = f.buffer[:f.length]
	}
	// The sender of a lost packet sends it again, and then gets its NAK.
	if !f.lost {
		to.deliver(&d.packet)
	}
	d.frames++
	d.endLong()
}

func (d *decoder) endLong() {
	if d.long.buffer != nil {
		buffers.Put(d.long.buffer)
	}
	d.long.length = 0
	d.long.buffer = nil
	d.long.placed = nil
	d.packet.Detached = nil
}
