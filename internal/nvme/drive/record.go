package drive

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"

	"github.com/softverbs/softverbs/internal/nvme"
)

// RecordSuffix ends the name of the file, beside a namespace's own, that holds its identity and
// block format. docs/formats.md describes it.
const RecordSuffix = ".nvme-ns"

const (
	recordMagic   = "SVNVMENS"
	recordVersion = 1
)

// record is that file, without the checksum that follows.
type record struct {
	Magic                   [8]byte
	Version                 uint32
	BlockSize, MetadataSize uint32
	Protection              uint32
	Blocks                  uint64
	UUID                    nvme.UUID
	Serial                  [20]byte
}

func checksum(b []byte) uint32 { return crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)) }

func encodeRecord(info Info) []byte {
	r := record{
		Magic: [8]byte([]byte(recordMagic)), Version: recordVersion,
		BlockSize: uint32(info.BlockSize), MetadataSize: uint32(info.MetadataSize), Protection: uint32(info.Protection),
		Blocks: info.Blocks, UUID: info.UUID,
	}
	nvme.PutText(r.Serial[:], info.Serial)
	// Append fails only for types without a fixed size.
	b, _ := binary.Append(nil, binary.LittleEndian, r)
	return binary.LittleEndian.AppendUint32(b, checksum(b))
}

var errNotRecord = errors.New("it isn't a namespace record")

func decodeRecord(b []byte) (Info, error) {
	if !bytes.HasPrefix(b, []byte(recordMagic)) {
		return Info{}, errNotRecord
	}
	var r record
	size, err := binary.Decode(b, binary.LittleEndian, &r)
	if err == nil && r.Version != recordVersion {
		return Info{}, fmt.Errorf("it has version %d, and this softverbs reads version %d", r.Version, recordVersion)
	}
	if err != nil || len(b) != size+4 || binary.LittleEndian.Uint32(b[size:]) != checksum(b[:size]) {
		return Info{}, errors.New("it is damaged: its length or checksum is wrong")
	}
	info := Info{
		Format: nvme.Format{BlockSize: int(r.BlockSize), MetadataSize: int(r.MetadataSize), Protection: uint8(min(r.Protection, 255))},
		Blocks: r.Blocks, UUID: r.UUID, Serial: nvme.Text(r.Serial[:]),
	}
	return info, ValidateFormat(info.Format)
}

func readRecord(path string) (Info, error) {
	file, err := os.Open(path)
	if err != nil {
		return Info{}, err
	}
	defer func() { _ = file.Close() }()
	b, err := io.ReadAll(io.LimitReader(file, 4096))
	if err != nil {
		return Info{}, err
	}
	info, err := decodeRecord(b)
	if err != nil {
		return Info{}, fmt.Errorf("can't use %s, which gives the block format: %w", path, err)
	}
	return info, nil
}

// writeRecord replaces the record in one durable step. The caller holds the namespace's lock.
func writeRecord(path string, info Info) error {
	temporary, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = temporary.Write(encodeRecord(info))
	err = errors.Join(err, temporary.Chmod(0o644), temporary.Sync(), temporary.Close())
	if err == nil {
		err = os.Rename(temporary.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temporary.Name()))
	}
	return syncDirectory(path)
}

// syncDirectory makes a file's name durable.
func syncDirectory(path string) error {
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}

func (info *Info) setRandomIdentity() { info.setIdentity([]byte(rand.Text())) }

// setDerivedIdentity gives the same identity each time, for a file that may never get a record.
func (info *Info) setDerivedIdentity(absolutePath string) {
	machine, _ := os.ReadFile("/etc/machine-id")
	if len(machine) == 0 {
		name, _ := os.Hostname()
		machine = []byte(name)
	}
	info.setIdentity(fmt.Appendf(nil, "softverbs namespace %q %q", machine, absolutePath))
}

func (info *Info) setIdentity(seed []byte) {
	sum := sha256.Sum256(seed)
	info.UUID = nvme.MakeUUID(sum)
	info.Serial = fmt.Sprintf("%X", sum[16:26])
}
