package drive

import (
	"bytes"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/test/must"
)

func snapshot(t *testing.T, directory string) (contents string) {
	entries, err := os.ReadDir(directory)
	must.Do(err)
	for _, entry := range entries {
		data, _ := os.ReadFile(filepath.Join(directory, entry.Name()))
		contents += entry.Name() + string(data)
	}
	return contents
}

func wantOpenError(t *testing.T, path string, options Options, reason string) {
	t.Helper()
	before := snapshot(t, filepath.Dir(path))
	if _, err := Open(path, options); err == nil || !strings.Contains(err.Error(), reason) || !strings.Contains(err.Error(), path) {
		t.Errorf("%+v: got %v, want %q", options, err, reason)
	}
	if snapshot(t, filepath.Dir(path)) != before {
		t.Errorf("%+v: the failure changed the directory", options)
	}
}

func TestBadNewNamespaceLeavesNothingBehind(t *testing.T) {
	path := filepath.Join(t.TempDir(), "disk.img")
	wantOpenError(t, path, Options{}, "give a size")
	wantOpenError(t, path, Options{Size: 4096, ReadOnly: true}, "no such file")
	wantOpenError(t, path, Options{Size: 1000}, "whole number of 512-byte blocks")
	wantOpenError(t, path, Options{Size: 4096, Format: format(520, 0, 0)}, "isn't 512 or 4096")
	wantOpenError(t, path, Options{Size: 4096, Format: format(512, 4, 1)}, "needs 8 bytes of metadata")
	wantOpenError(t, path, Options{Size: 4096, Format: format(512, 1<<16, 0)}, "metadata size")
	wantOpenError(t, path, Options{Size: 1 << 62, Format: format(512, 4096, 0)}, "too large")
	must.Do(os.Mkdir(path, 0o700))
	wantOpenError(t, path, Options{}, "neither a file nor a block device")
}

func TestANewNamespacesRecordReplacesNoOtherKindOfFile(t *testing.T) {
	directory := t.TempDir()
	path, other, record := filepath.Join(directory, "disk.img"), filepath.Join(directory, "other.img"), filepath.Join(directory, "record")
	must.Do(os.WriteFile(other, randomBytes(1, 4096), 0o600))
	wantOpenError(t, path, Options{Size: 4096, RecordPath: other}, "would replace "+other)
	wantOpenError(t, path, Options{Size: 4096, RecordPath: path}, "would replace "+path)

	must.Do(open(t, path, Options{Size: 4096, RecordPath: record}).Close())
	must.Do(os.Remove(path))
	open(t, path, Options{Size: 8192, RecordPath: record})
	if got := must.Get(readRecord(record)).Blocks; got != 16 {
		t.Errorf("the record of a deleted image was kept: it has %d blocks, want 16", got)
	}
}

func TestExistingFileKeepsItsFormatAndSize(t *testing.T) {
	n, path := create(t, format(4096, 8, 1), nil)
	must.Do(n.Close())
	wantOpenError(t, path, Options{Format: format(512, 8, 1)}, "it has 4096-byte blocks with 8 bytes of metadata and protection type 1")
	wantOpenError(t, path, Options{Format: format(4096, 0, 0)}, "can't be opened with 4096-byte blocks")
	wantOpenError(t, path, Options{Format: format(0, 8, 2)}, "protection type 2")
	wantOpenError(t, path, Options{Size: 4096}, "never resized")
	wantOpenError(t, path, Options{Size: 1 << 30}, "never resized")
	link := filepath.Join(t.TempDir(), "link")
	must.Do(os.Symlink(path, link))
	wantOpenError(t, link, Options{Format: format(512, 0, 0)}, "it has 4096-byte blocks")

	must.Do(os.Truncate(path, 200*4104))
	wantOpenError(t, path, Options{}, "give the new size")
	must.Do(open(t, path, Options{Size: 200 * 4096}).Close())
	if got := open(t, path, Options{}).Info(); got.Blocks != 200 || got.UUID != n.Info().UUID {
		t.Errorf("after growing: %+v", got)
	}
}

func TestRawImageIsServedAsItIs(t *testing.T) {
	path, image := filepath.Join(t.TempDir(), "raw.img"), randomBytes(2, 512*65)
	must.Do(os.WriteFile(path, image, 0o600))
	wantOpenError(t, path, Options{Format: format(512, 8, 0)}, "raw image")
	wantOpenError(t, path, Options{Format: format(4096, 0, 0)}, "whole number of 4096-byte blocks")

	reader := open(t, path, Options{ReadOnly: true})
	io := nvme.IO{Blocks: 65}
	must.FailWith(t, "Write", reader.Write(io, make([]byte, len(image))), nvme.WriteProtected)
	must.FailWith(t, "WriteZeroes", reader.WriteZeroes(io), nvme.WriteProtected)
	must.FailWith(t, "Deallocate", reader.Deallocate(0, 1), nvme.WriteProtected)
	must.Do(reader.Flush())
	if !bytes.Equal(read(t, reader, io), image) || snapshot(t, filepath.Dir(path)) != "raw.img"+string(image) {
		t.Error("the image was misread or changed, or something was written beside it")
	}
	must.Do(reader.Close())
	writer := open(t, path, Options{})
	if writer.Info().UUID != reader.Info().UUID || writer.Info().Serial != reader.Info().Serial {
		t.Error("the identity changed")
	}
	must.Do(writer.Close())
	wantOpenError(t, path, Options{Format: format(512, 8, 0)}, "it has 512-byte blocks")
}

func TestBlankFileTakesMetadataAndARecordElsewhere(t *testing.T) {
	path, elsewhere := filepath.Join(t.TempDir(), "blank"), filepath.Join(t.TempDir(), "record")
	must.Do(os.WriteFile(path, make([]byte, 5200), 0o600))
	must.Do(open(t, path, Options{Format: format(512, 8, 1), RecordPath: elsewhere}).Close())
	if got := open(t, path, Options{RecordPath: elsewhere}).Info(); got.Format != format(512, 8, 1) || got.Blocks != 10 {
		t.Errorf("%+v", got)
	}
}

func TestRemadeFileIsANewNamespace(t *testing.T) {
	n, path := create(t, format(4096, 8, 1), nil)
	must.Do(n.Close())
	must.Do(os.Remove(path))
	if got := open(t, path, Options{Size: 512}).Info(); got.UUID == n.Info().UUID || got.Format != format(512, 0, 0) {
		t.Errorf("%+v", got)
	}
}

func TestOnlyReadersShareAFile(t *testing.T) {
	n, path := create(t, format(512, 0, 0), nil)
	_, err := Open(path, Options{})
	must.FailWith(t, "a second Open", err, syscall.EBUSY)
	wantOpenError(t, path, Options{ReadOnly: true}, "in use")
	must.Do(n.Close())
	open(t, path, Options{ReadOnly: true})
	open(t, path, Options{ReadOnly: true})
	wantOpenError(t, path, Options{}, "in use")
}

func TestDamagedRecordIsRefused(t *testing.T) {
	n, path := create(t, format(512, 0, 0), nil)
	must.Do(n.Close())
	for at, reason := range map[int]string{0: "isn't a namespace record", 8: "version 3", 13: "damaged", 40: "damaged", 71: "damaged"} {
		record := encodeRecord(n.Info())
		record[at] ^= 2
		must.Do(os.WriteFile(path+RecordSuffix, record, 0o600))
		wantOpenError(t, path, Options{}, reason)
	}
}

var sampleInfo = Info{Format: format(4096, 8, 1), Blocks: 3, UUID: nvme.UUID{0: 0xAA, 15: 0xBB}, Serial: "S"}

func TestRecordHasTheDocumentedLayout(t *testing.T) {
	want := hex.EncodeToString([]byte("SVNVMENS")) + "01000000" + "00100000" + "08000000" + "01000000" + "0300000000000000" +
		"aa0000000000000000000000000000bb" + "53" + strings.Repeat("20", 19)
	if got := encodeRecord(sampleInfo); len(got) != 72 || hex.EncodeToString(got[:68]) != want {
		t.Fatalf("%x", got)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(encodeRecord(sampleInfo))
	f.Fuzz(func(t *testing.T, record []byte) {
		if info, err := decodeRecord(record); err == nil && !bytes.Equal(encodeRecord(info)[:48], record[:48]) {
			t.Fatalf("%x was read as %+v", record, info)
		}
	})
}

func TestAStoredVersion1NamespaceOpens(t *testing.T) {
	directory := t.TempDir()
	must.Do(os.CopyFS(directory, os.DirFS("testdata")))
	n, err := Open(filepath.Join(directory, "version1.img"), Options{})
	must.Do(err)
	defer n.Close()
	blocks := make([]byte, 2*520)
	must.Do(n.Read(nvme.IO{Blocks: 2}, blocks))
	if info := n.Info(); info.UUID.String() != "01f1426a-f365-816c-91d5-5d14cab471b6" || !bytes.HasPrefix(blocks[520:], []byte("stored in version 1")) {
		t.Fatalf("got %+v and %q", info, blocks[520:540])
	}
}
