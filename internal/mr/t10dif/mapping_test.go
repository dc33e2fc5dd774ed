package t10dif

import (
	"bytes"
	"errors"
	"slices"
	"syscall"
	"testing"

	"pgregory.net/rapid"
)

type buffer []byte

func (b buffer) Len() int64                        { return int64(len(b)) }
func (b buffer) ReadAt(p []byte, off int64) error  { copy(p, b[off:][:len(p)]); return nil }
func (b buffer) WriteAt(p []byte, off int64) error { copy(b[off:][:len(p)], p); return nil }

// layout lays data out with a domain's tags, interleaved or apart.
func layout(data []byte, size int, domain *Domain, separate bool) (blocks, tags buffer) {
	for i := range len(data) / size {
		block, tag := data[i*size:][:size], make(Tag, TagSize)
		blocks = append(blocks, block...)
		if domain == nil {
			continue
		}
		domain.Generate(tag, block, int64(i))
		if separate {
			tags = append(tags, tag...)
		} else {
			blocks = append(blocks, tag...)
		}
	}
	return blocks, tags
}

func mapping(t rapid.TB, cfg Config, data, tags buffer) *Mapping {
	var tagMemory Memory
	if cfg.Separate {
		tagMemory = tags
	}
	m, err := NewMapping(cfg, data, tagMemory)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func drawDomain(t *rapid.T) *Domain {
	if rapid.IntRange(0, 3).Draw(t, "tagged") == 0 {
		return nil
	}
	return &Domain{
		Type: Type(rapid.IntRange(1, 3).Draw(t, "type")), Guard: Guard(rapid.IntRange(0, 1).Draw(t, "guard")),
		AppTag: rapid.Uint16Max(2).Draw(t, "app"), RefTag: rapid.SampledFrom([]uint32{0, 7, 0xFFFFFFFE}).Draw(t, "ref"),
	}
}

func drawConfig(t *rapid.T) Config {
	cfg := Config{BlockSize: rapid.SampledFrom([]int{512, 4096}).Draw(t, "size"), Memory: drawDomain(t), Wire: drawDomain(t), Check: CheckAll}
	cfg.Separate = cfg.Memory != nil && rapid.Bool().Draw(t, "separate")
	return cfg
}

// inPackets accesses all of wire in order, in pieces that often end inside a tag.
func inPackets(t *rapid.T, wire []byte, size int, access func([]byte, int64) error) {
	lengths := rapid.OneOf(rapid.IntRange(1, 9), rapid.IntRange(size-2, size+10), rapid.IntRange(1, 3*size))
	for offset := 0; offset < len(wire); {
		length := min(lengths.Draw(t, "packet"), len(wire)-offset)
		if err := access(wire[offset:][:length], int64(offset)); err != nil {
			t.Fatal(err)
		}
		offset += length
	}
}

func TestAnyPacketsInsertStripAndPassTags(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cfg := drawConfig(t)
		data := randomBytes(2, 5*cfg.BlockSize)
		memory, tags := layout(data, cfg.BlockSize, cfg.Memory, cfg.Separate)
		wire, _ := layout(data, cfg.BlockSize, cfg.Wire, false)

		source := mapping(t, cfg, memory, tags)
		sent := make([]byte, source.Len())
		inPackets(t, sent, cfg.BlockSize, source.ReadAt)
		from := rapid.IntRange(0, len(sent)).Draw(t, "resend")
		clear(sent[from:])
		if err := source.ReadAt(sent[from:], int64(from)); err != nil || !bytes.Equal(sent, wire) || source.TakeError() != nil {
			t.Fatalf("wrong bytes on the wire, or a false alarm (%v)", err)
		}

		gotMemory, gotTags := make(buffer, len(memory)), make(buffer, len(tags))
		sink := mapping(t, cfg, gotMemory, gotTags)
		inPackets(t, wire, cfg.BlockSize, sink.WriteAt)
		if !bytes.Equal(gotMemory, memory) || !bytes.Equal(gotTags, tags) || sink.TakeError() != nil {
			t.Fatal("wrong bytes in memory, or a false alarm")
		}
	})
}

func TestFlippedBitIsReportedAtItsBlock(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cfg, inbound := drawConfig(t), rapid.Bool().Draw(t, "inbound")
		size := cfg.BlockSize
		data := randomBytes(3, 4*size)
		memory, tags := layout(data, size, cfg.Memory, cfg.Separate)
		wire, _ := layout(data, size, cfg.Wire, false)
		m := mapping(t, cfg, memory, tags)
		block := rapid.IntRange(0, 3).Draw(t, "block")
		domain, access, blocks := cfg.Memory, m.ReadAt, memory
		if inbound {
			domain, access, blocks = cfg.Wire, m.WriteAt, wire
		}
		if domain == nil {
			t.Skip("nothing to check")
		}
		var victim, tag Tag
		if cfg.Separate && !inbound {
			victim, tag = Tag(blocks[block*size:][:size]), Tag(tags[block*TagSize:][:TagSize])
		} else {
			victim, tag = Tag(blocks[block*(size+TagSize):][:size]), Tag(blocks[block*(size+TagSize)+size:][:TagSize])
		}
		intact, bit := slices.Clone(tag), byte(1)<<rapid.IntRange(0, 7).Draw(t, "bit")
		want := Error{Block: int64(block), Offset: int64(block * (size + TagSize))}
		at := rapid.IntRange(-1, 7).Draw(t, "tag byte")
		if at < 0 {
			victim[rapid.IntRange(0, size-1).Draw(t, "data byte")] ^= bit
		} else {
			tag[at] ^= bit
		}
		switch {
		case at < 2:
			want.Kind, want.Expected, want.Actual = BadGuard, uint32(domain.Guard.Sum(victim)), uint32(tag.Guard())
		case at < 4:
			want.Kind, want.Expected, want.Actual = BadApp, uint32(intact.App()), uint32(tag.App())
		default:
			want.Kind, want.Expected, want.Actual = BadRef, intact.Ref(), tag.Ref()
		}
		if block < 3 {
			blocks[len(blocks)-20] ^= 1 // a later error doesn't replace the first
		}
		inPackets(t, wire, size, access)
		if got := m.TakeError(); got == nil || *got != want || m.TakeError() != nil {
			t.Fatalf("got %+v, want %+v once", got, want)
		}
	})
}

func TestPassedTagsKeepDamageAndEscapes(t *testing.T) {
	domain := &Domain{Type: Type1, AppTag: 5}
	memory, _ := layout(randomBytes(4, 1024), 512, domain, false)
	memory[0] ^= 1
	Tag(memory[1032:]).Set(1, EscapeApp, 9)
	wire := make([]byte, len(memory))
	if err := mapping(t, Config{BlockSize: 512, Memory: domain, Wire: domain}, memory, nil).ReadAt(wire, 0); err != nil || !bytes.Equal(wire, memory) {
		t.Fatalf("equal domains changed a tag (%v)", err)
	}
	other := &Domain{Type: Type3, AppTag: 6}
	err := mapping(t, Config{BlockSize: 512, Memory: domain, Wire: other}, memory, nil).ReadAt(wire, 0)
	if tag := Tag(wire[1032:]); err != nil || !other.escapes(tag) {
		t.Fatalf("the escaped tag became %x (%v)", []byte(tag), err)
	}
}

type faulty struct{ buffer }

func (faulty) ReadAt([]byte, int64) error  { return syscall.EFAULT }
func (faulty) WriteAt([]byte, int64) error { return syscall.EFAULT }

func TestBadSetupsAndAccessesAreRefused(t *testing.T) {
	domain, block := &Domain{Type: Type1}, make(buffer, 512)
	separate := Config{BlockSize: 512, Memory: domain, Separate: true}
	for name, test := range map[string]struct {
		cfg  Config
		tags Memory
	}{
		"block size":        {Config{BlockSize: 256}, nil},
		"type":              {Config{BlockSize: 512, Wire: &Domain{}}, nil},
		"guard":             {Config{BlockSize: 512, Wire: &Domain{Type: Type1, Guard: 2}}, nil},
		"no memory domain":  {Config{BlockSize: 512, Separate: true}, block},
		"part of a block":   {Config{BlockSize: 512, Memory: domain}, nil},
		"needless tags":     {Config{BlockSize: 512, Wire: domain}, block},
		"absent tags":       {separate, nil},
		"too few tag bytes": {separate, block[:7]},
	} {
		if _, err := NewMapping(test.cfg, block, test.tags); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("%s: %v", name, err)
		}
	}
	m, _ := NewMapping(separate, block, faulty{block})
	for _, access := range []func([]byte, int64) error{m.ReadAt, m.WriteAt} {
		if !errors.Is(access(block, 1), syscall.EINVAL) || !errors.Is(access(nil, -1), syscall.EINVAL) || !errors.Is(access(block, 0), syscall.EFAULT) {
			t.Error("an overrun or a fault was missed")
		}
	}
}

func TestDataPathDoesNotAllocate(t *testing.T) {
	m := mapping(t, Config{BlockSize: 512, Memory: &Domain{Type: Type1}, Wire: &Domain{Type: Type2, Guard: GuardIP}, Check: CheckAll}, make(buffer, 4*520), nil)
	packet := make([]byte, 1024)
	if allocations := testing.AllocsPerRun(10, func() { _, _ = m.ReadAt(packet, 515), m.WriteAt(packet, 515) }); allocations != 0 {
		t.Fatal(allocations)
	}
}
