package drive

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/softverbs/softverbs/internal/mr/t10dif"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/test/must"
)

const testBlocks = 128

func format(block, metadata int, protection uint8) nvme.Format {
	return nvme.Format{BlockSize: block, MetadataSize: metadata, Protection: protection}
}

func randomBytes(seed byte, length int) []byte {
	b := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func open(t testing.TB, path string, options Options) *Namespace {
	t.Helper()
	n, err := Open(path, options)
	must.Do(err)
	t.Cleanup(func() { _ = n.Close() })
	return n
}

func create(t testing.TB, f nvme.Format, wrap func(Storage, Info) Storage) (*Namespace, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "disk.img")
	return open(t, path, Options{Size: testBlocks * int64(f.BlockSize), Format: f, Wrap: wrap}), path
}

func read(t testing.TB, n *Namespace, io nvme.IO) []byte {
	t.Helper()
	data := randomBytes(99, int(io.Blocks)*n.Info().TransferSize(io.Control))
	must.Do(n.Read(io, data))
	return data
}

// checked asks for every check that the format allows.
func checked(f nvme.Format, lba uint64, blocks uint32) nvme.IO {
	io := nvme.IO{LBA: lba, Blocks: blocks, Control: nvme.PRCHK, RefTag: uint32(lba), AppTag: 0x1234, AppMask: 0xFFFF}
	if f.Protection == 3 {
		io.Control &^= nvme.CheckRef
	}
	return io
}

// tagged returns random blocks as a host would send them for io.
func tagged(f nvme.Format, io nvme.IO) []byte {
	size := f.ExtendedSize()
	data := randomBytes(1, int(io.Blocks)*size)
	for i := 0; f.Protection != 0 && i < int(io.Blocks); i++ {
		block, ref := data[i*size:][:size], io.RefTag
		if f.Protection != 3 {
			ref += uint32(i)
		}
		t10dif.Tag(block[size-8:]).Set(t10dif.CRC(block[:size-8]), io.AppTag, ref)
	}
	return data
}

var protectedFormats = []nvme.Format{
	format(512, 8, 1), format(4096, 8, 2), format(512, 8, 3), format(4096, 64, 1), format(512, 13, 2), format(4096, 65535, 3),
}

func forFormats(t *testing.T, formats []nvme.Format, test func(*testing.T, nvme.Format)) {
	for _, f := range formats {
		t.Run(fmt.Sprintf("%d+%d_type%d", f.BlockSize, f.MetadataSize, f.Protection), func(t *testing.T) { test(t, f) })
	}
}

func TestEachFormatRoundTripsAcrossARestart(t *testing.T) {
	plain := []nvme.Format{format(512, 0, 0), format(4096, 0, 0), format(512, 8, 0), format(4096, 64, 0), format(512, 3, 0)}
	forFormats(t, append(plain, protectedFormats...), func(t *testing.T, f nvme.Format) {
		n, path := create(t, f, nil)
		io := checked(f, testBlocks-100, 100)
		data := tagged(f, io)
		must.Do(n.Write(io, data))
		must.Do(n.Close())
		again := open(t, path, Options{})
		if again.Info() != n.Info() || !bytes.Equal(read(t, again, io), data) {
			t.Fatalf("%+v came back as %+v, or its data changed", n.Info(), again.Info())
		}
		if got, _ := new(again.Identify()).Format(); got != f || again.Usage() != (Usage{Reads: 1, BytesRead: 100 * uint64(f.BlockSize)}) {
			t.Errorf("identified as %+v, with usage %+v", got, again.Usage())
		}
		if file, _ := os.ReadFile(path); f.Protection == 0 && !bytes.Equal(file, append(make([]byte, 28*f.ExtendedSize()), data...)) {
			t.Error("the file isn't just the blocks")
		}
	})
}

func TestPRACTMakesAndStripsTags(t *testing.T) {
	forFormats(t, protectedFormats, func(t *testing.T, f nvme.Format) {
		n, _ := create(t, f, nil)
		io := checked(f, 3, 70)
		want, action := tagged(f, io), io
		action.Control |= nvme.PRACT
		var sent, received []byte
		for i := range int(io.Blocks) {
			block := want[i*f.ExtendedSize():][:f.ExtendedSize()]
			sent = append(sent, block[:len(block)-8]...)
			received = append(received, block[:len(block)-8]...)
			if f.MetadataSize > 8 {
				sent = append(sent, "replaced"...)
				received = append(received, block[len(block)-8:]...)
			}
		}
		must.Do(n.Write(action, sent))
		if !bytes.Equal(read(t, n, io), want) || !bytes.Equal(read(t, n, action), received) {
			t.Fatal("wrong tags")
		}
	})
}

func TestFlippedBitIsReportedAtItsBlock(t *testing.T) {
	forFormats(t, protectedFormats, func(t *testing.T, f nvme.Format) {
		size, io := f.ExtendedSize(), checked(f, 10, 70)
		n, path := create(t, f, nil)
		data := tagged(f, io)
		must.Do(n.Write(io, data))
		file, err := os.OpenFile(path, os.O_RDWR, 0)
		must.Do(err)
		defer func() { _ = file.Close() }()
		flipOnDisk := func(offset int) {
			var b [1]byte
			_, readErr := file.ReadAt(b[:], int64(offset))
			_, writeErr := file.WriteAt([]byte{b[0] ^ 4}, int64(offset))
			must.Do(errors.Join(readErr, writeErr))
		}
		for at, want := range map[int]nvme.Status{0: nvme.GuardCheck, size - 9: nvme.GuardCheck, size - 7: nvme.GuardCheck, size - 5: nvme.AppCheck, size - 1: nvme.RefCheck} {
			if want == nvme.RefCheck && f.Protection == 3 {
				continue
			}
			damaged := bytes.Clone(data)
			damaged[67*size+at] ^= 4
			writeErr := n.Write(io, damaged)
			if !bytes.Equal(read(t, n, io), data) {
				t.Fatal("a refused write changed the blocks")
			}
			flipOnDisk(77*size + at)
			for _, err := range []error{writeErr, n.Read(io, make([]byte, len(data)))} {
				if bad, _ := errors.AsType[t10dif.Error](err); StatusOf(err) != want|nvme.DoNotRetry || bad.Block != 77 {
					t.Errorf("byte %d: got %v, want %v at block 77", at, err, want)
				}
			}
			if !bytes.Equal(read(t, n, nvme.IO{LBA: io.LBA, Blocks: io.Blocks}), damaged) {
				t.Error("an unchecked read doesn't return the damaged block")
			}
			flipOnDisk(77*size + at)
		}
	})
}

func TestUnwrittenAndZeroedBlocksPassTheirChecks(t *testing.T) {
	forFormats(t, append(protectedFormats, format(512, 0, 0), format(512, 5, 0)), func(t *testing.T, f nvme.Format) {
		n, _ := create(t, f, nil)
		io, size := checked(f, 0, 8), f.ExtendedSize()
		want, unwritten := tagged(f, io), make([]byte, size)
		if f.Protection != 0 {
			t10dif.Tag(unwritten[size-8:]).Set(0xFFFF, 0xFFFF, 0xFFFFFFFF)
		}
		if !bytes.Equal(read(t, n, io), bytes.Repeat(unwritten, 8)) {
			t.Fatal("new blocks aren't zeros with escape tags")
		}
		must.Do(n.Write(io, want))
		must.Do(n.Deallocate(1, 2))
		must.Do(n.WriteZeroes(nvme.IO{LBA: 3, Blocks: 1, Control: nvme.Deallocate | nvme.PRACT}))
		copy(want[size:], bytes.Repeat(unwritten, 3))
		must.Do(n.WriteZeroes(nvme.IO{LBA: 5, Blocks: 1, Control: nvme.PRACT, RefTag: 5, AppTag: io.AppTag}))
		clear(want[5*size:][:size])
		if f.Protection != 0 {
			t10dif.Tag(want[6*size-8:]).Set(0, io.AppTag, 5)
		}
		if !bytes.Equal(read(t, n, io), want) {
			t.Fatal("wrong blocks after zeroing")
		}
	})
}

func TestBadCommandsGetTheirStatus(t *testing.T) {
	n, _ := create(t, format(512, 8, 1), nil)
	block := make([]byte, 520)
	must.FailWith(t, "Read", n.Read(nvme.IO{LBA: testBlocks, Blocks: 1}, block), nvme.LBAOutOfRange)
	must.FailWith(t, "Write", n.Write(nvme.IO{LBA: 1<<64 - 1, Blocks: 1}, block), nvme.LBAOutOfRange)
	must.FailWith(t, "WriteZeroes", n.WriteZeroes(nvme.IO{LBA: 1, Blocks: testBlocks}), nvme.LBAOutOfRange)
	must.FailWith(t, "Deallocate", n.Deallocate(testBlocks, 1), nvme.LBAOutOfRange)
	must.FailWith(t, "Read", n.Read(nvme.IO{}, nil), nvme.InvalidField)
	must.FailWith(t, "Read", n.Read(nvme.IO{Blocks: 1}, block[:512]), nvme.InvalidSGLLength)
	must.FailWith(t, "Read", n.Read(nvme.IO{Blocks: 1, Control: nvme.PRACT}, block), nvme.InvalidSGLLength)
	must.FailWith(t, "Read", n.Read(nvme.IO{LBA: 2, Blocks: 1, Control: nvme.CheckRef, RefTag: 3}, block), nvme.InvalidProtection)
	must.FailWith(t, "Execute", n.Execute(&nvme.Command{Opcode: 0x05}, nil), nvme.InvalidOpcode)
	must.FailWith(t, "Execute", n.Execute(&nvme.Command{Flags: 1}, nil), nvme.InvalidField)
	must.Do(n.Close())
	must.FailWith(t, "Read", n.Read(nvme.IO{Blocks: 1}, block), nvme.NamespaceNotReady)
	must.FailWith(t, "Flush", n.Flush(), nvme.NamespaceNotReady)
}

func TestTruncatedFileIsAReadError(t *testing.T) {
	n, path := create(t, format(512, 0, 0), nil)
	must.Do(os.Truncate(path, 700))
	must.FailWith(t, "Read", n.Read(nvme.IO{Blocks: 2}, make([]byte, 1024)), nvme.ReadError)
	if got := n.Usage().MediaErrors; got != 1 {
		t.Errorf("%d media errors", got)
	}
}

func TestZerosAreWrittenWhereHolesCannotBeMade(t *testing.T) {
	n, _ := create(t, format(4096, 0, 0), nil)
	all := nvme.IO{Blocks: testBlocks}
	want := tagged(n.Info().Format, all)
	must.Do(n.Write(all, want))
	must.Do(writeZeros(n.storage, 520, 300000))
	clear(want[520:][:300000])
	if !bytes.Equal(read(t, n, all), want) {
		t.Fatal("the wrong range was zeroed")
	}
}

func FuzzExecute(f *testing.F) {
	n, path := create(f, format(512, 8, 1), func(s Storage, _ Info) Storage { return &heldStorage{Storage: s} })
	f.Add(nvme.Bytes(new(checked(n.Info().Format, 1, 2).Command(nvme.OpWrite, 1))))
	f.Add(append(nvme.Bytes(new(nvme.DeallocateRanges(1, 1))), nvme.Bytes(&nvme.Range{LBA: 1, Blocks: 9})...))
	f.Fuzz(func(t *testing.T, capsule []byte) {
		command, _ := nvme.Decode[nvme.Command](capsule)
		length, _ := n.DataLength(&command)
		data := make([]byte, length)
		copy(data, capsule[min(len(capsule), nvme.CommandSize):])
		err := n.Execute(&command, data)
		if stat, _ := os.Stat(path); StatusOf(err).Code() == nvme.InternalError || stat.Size() != testBlocks*520 {
			t.Fatalf("got %v, and the file has %d bytes", err, stat.Size())
		}
	})
}
