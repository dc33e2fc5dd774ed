package blocksig

import (
	"bytes"
	"encoding/hex"
	"testing"

	"pgregory.net/rapid"

	"github.com/softverbs/softverbs/internal/mr/t10dif"
)

type buffer []byte

func (b buffer) Len() int64 { return int64(len(b)) }

func (b buffer) ReadAt(p []byte, offset int64) error {
	copy(p, b[offset:][:len(p)])
	return nil
}

func (b buffer) WriteAt(p []byte, offset int64) error {
	copy(b[offset:][:len(p)], p)
	return nil
}

// The values for 0xA5 are those that Mellanox's ibverbs-tests expect of a card. The others are the
// catalogued check values of CRC-32/BZIP2, CRC-32/ISCSI and CRC-64/NVME.
func TestFieldsHaveTheKnownValues(t *testing.T) {
	pattern, digits := bytes.Repeat([]byte{0xA5}, 512), []byte("123456789")
	for _, c := range []struct {
		domain Domain
		data   []byte
		want   string
	}{
		{Domain{Format: T10DIF, AppTag: 0x5678, RefTag: 9}, pattern, "9ec6567800000009"},
		{Domain{Format: T10DIF, SeedOnes: true, RefTag: 9, CountRef: true}, pattern, "ec7d00000000000b"},
		{Domain{Format: T10DIF, Guard: t10dif.GuardIP}, make([]byte, 512), "ffff000000000000"},
		{Domain{Format: T10DIF, Guard: t10dif.GuardIP, SeedOnes: true}, make([]byte, 512), "0000000000000000"},
		{Domain{Format: CRC32}, pattern, "699aca21"},
		{Domain{Format: CRC32C}, pattern, "4207e6b4"},
		{Domain{Format: CRC64XP10}, pattern, "8c8adb450cce85aa"},
		{Domain{Format: CRC32, SeedOnes: true}, digits, "fc891918"},
		{Domain{Format: CRC32C, SeedOnes: true}, digits, "839206e3"},
		{Domain{Format: CRC64XP10, SeedOnes: true}, digits, "8898790a86148bae"},
	} {
		field := c.domain.generate(c.data, 2).bytes()
		if got := hex.EncodeToString(field[:c.domain.fieldSize()]); got != c.want {
			t.Errorf("%+v gave %s, not %s", c.domain, got, c.want)
		}
	}
}

func drawDomain(t *rapid.T) Domain {
	format := Format(rapid.IntRange(0, int(CRC64XP10)).Draw(t, "format"))
	if format == None {
		return Domain{}
	}
	return Domain{
		Format: format, BlockSize: rapid.SampledFrom([]int{16, 24, 48}).Draw(t, "size"), SeedOnes: rapid.Bool().Draw(t, "seed"),
		AppTag: rapid.Uint16Range(0, 1).Draw(t, "app"), RefTag: rapid.Uint32Range(0, 1).Draw(t, "ref"), CountRef: true,
	}
}

// laidOut is the model: data with a field after each block.
func laidOut(d Domain, data []byte) (out buffer) {
	if d.Format == None {
		return bytes.Clone(data)
	}
	for block := range len(data) / d.BlockSize {
		part := data[block*d.BlockSize:][:d.BlockSize]
		field := d.generate(part, int64(block)).bytes()
		out = append(append(out, part...), field[:d.fieldSize()]...)
	}
	return out
}

func inPieces(t *rapid.T, p []byte, access func([]byte, int64) error) {
	for at := 0; at < len(p); {
		length := rapid.IntRange(1, len(p)-at).Draw(t, "piece")
		if err := access(p[at:at+length], int64(at)); err != nil {
			t.Fatal(err)
		}
		at += length
	}
}

func TestAnyTwoDomainsConvertHoweverAMessageIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config := Config{Memory: drawDomain(t), Wire: drawDomain(t), Check: t10dif.CheckAll}
		if config.Memory.Format == T10DIF || config.Memory.SeedOnes == config.Wire.SeedOnes {
			config.Copy = config.DefaultCopy()
		}
		data := rapid.SliceOfN(rapid.Byte(), 96, 96).Draw(t, "data")
		memory, wire := laidOut(config.Memory, data), laidOut(config.Wire, data)
		onBad := func(e Error) { t.Fatalf("a good block gave %+v", e) }

		source := NewMapping(config, memory, onBad)
		sent := make([]byte, source.Len())
		inPieces(t, sent, source.ReadAt)
		received := make(buffer, len(memory))
		inPieces(t, wire, NewMapping(config, received, onBad).WriteAt)
		if !bytes.Equal(sent, wire) || !bytes.Equal(received, memory) {
			t.Fatalf("sent %x, not %x; received %x, not %x", sent, wire, received, memory)
		}
	})
}

func TestAFlippedBitIsReportedForItsBlockInEitherDirection(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		domain := drawDomain(t)
		if domain.Format == None {
			return
		}
		damaged := laidOut(domain, make([]byte, 96))
		at := rapid.Int64Range(0, damaged.Len()-1).Draw(t, "at")
		damaged[at] ^= 0x10
		var found []Error
		onBad := func(e Error) { found = append(found, e) }
		inPieces(t, make([]byte, 96), NewMapping(Config{Memory: domain, Check: t10dif.CheckAll}, damaged, onBad).ReadAt)
		inPieces(t, damaged, NewMapping(Config{Wire: domain, Check: t10dif.CheckAll}, make(buffer, 96), onBad).WriteAt)
		if len(found) != 2 || found[0] != found[1] || found[0].Offset/domain.stride() != at/domain.stride() {
			t.Fatalf("damage at %d gave %+v", at, found)
		}
	})
}

func TestEscapesAndMasksTurnChecksOff(t *testing.T) {
	const appOnly, appAndRef = field(0x1234_FFFF_00000007), field(0x1234_FFFF_FFFFFFFF)
	for _, c := range []struct {
		domain Domain
		found  field
		mask   t10dif.Mask
		want   t10dif.Kind
	}{
		{Domain{}, appAndRef, t10dif.CheckAll, t10dif.BadGuard},
		{Domain{}, appAndRef, t10dif.CheckApp | t10dif.CheckRef, t10dif.BadApp},
		{Domain{}, appOnly, 0x01, t10dif.BadRef},
		{Domain{}, appOnly, 0x0E, 0},
		{Domain{AppEscape: true}, appOnly, t10dif.CheckAll, 0},
		{Domain{AppEscape: true, AppRefEscape: true}, appOnly, t10dif.CheckAll, t10dif.BadGuard},
		{Domain{AppRefEscape: true}, appAndRef, t10dif.CheckAll, 0},
	} {
		c.domain.Format = T10DIF
		if e, _ := c.domain.check(c.found, make([]byte, 512), 0, c.mask); e.Kind != c.want {
			t.Errorf("%+v gave %v", c, e.Kind)
		}
	}
}
