package drive

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

const defaultBlockSize = 512

// image is an open file whose format is being settled from the options and its record.
type image struct {
	Options
	file    *os.File
	path    string
	regular bool
	length  int64
}

func (im *image) settle() (Info, error) {
	if im.length == 0 {
		return im.create()
	}
	if im.RecordPath == "" {
		return im.adopt()
	}
	recorded, err := readRecord(im.RecordPath)
	if errors.Is(err, fs.ErrNotExist) {
		return im.adopt()
	}
	if err != nil {
		return Info{}, err
	}
	return im.reopen(recorded)
}

func (im *image) format(blockSize int) (nvme.Format, error) {
	format := im.Format
	format.BlockSize = cmp.Or(format.BlockSize, blockSize)
	return format, ValidateFormat(format)
}

// create writes the record before it extends the file, so a crash leaves the file empty or whole.
func (im *image) create() (info Info, err error) {
	info.Format, err = im.format(defaultBlockSize)
	if err != nil {
		return info, err
	}
	info.Blocks = uint64(im.Size / int64(info.BlockSize))
	switch {
	case im.ReadOnly || !im.regular:
		return info, errs.Invalid("it is empty")
	case im.Size == 0:
		return info, errs.Invalid("it is empty; give a size to make it a namespace")
	case im.Size < 0 || im.Size%int64(info.BlockSize) != 0:
		return info, errs.Invalid("size %d isn't a whole number of %d-byte blocks; give one that is, such as 64M or 1G", im.Size, info.BlockSize)
	case info.Blocks > maxBlocks(info.Format):
		return info, errs.New(unix.EFBIG, "size %d is too large for a file", im.Size)
	}
	// A mistyped path must not cost the user a file.
	if _, err := readRecord(im.RecordPath); errors.Is(err, errNotRecord) && im.RecordPath != im.path+RecordSuffix {
		return info, errs.New(unix.EEXIST, "its record would replace %s, which is another kind of file; give another record path", im.RecordPath)
	}
	info.setRandomIdentity()
	if err := writeRecord(im.RecordPath, info); err != nil {
		return info, err
	}
	if err := im.file.Truncate(int64(info.Blocks) * int64(info.ExtendedSize())); err != nil {
		return info, errors.Join(err, os.Remove(im.RecordPath))
	}
	return info, errors.Join(im.file.Sync(), syncDirectory(im.path))
}

// adopt takes a file that has no record as a raw image.
func (im *image) adopt() (info Info, err error) {
	info.Format, err = im.format(defaultBlockSize)
	if err != nil {
		return info, err
	}
	if info.MetadataSize > 0 {
		if err := im.checkCanGainMetadata(); err != nil {
			return info, err
		}
	}
	info.Blocks, err = im.countBlocks(info.Format)
	if err != nil {
		return info, err
	}
	info.setDerivedIdentity(im.path)
	if im.ReadOnly || im.RecordPath == "" {
		return info, nil
	}
	err = writeRecord(im.RecordPath, info)
	// A raw image can do without a record, in a directory that takes none.
	if info.MetadataSize == 0 && (errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS)) {
		err = nil
	}
	return info, err
}

func (im *image) checkCanGainMetadata() error {
	if im.RecordPath == "" {
		return errs.Invalid("blocks with metadata on a device need a record of their format; give a record path")
	}
	if _, err := unix.Seek(int(im.file.Fd()), 0, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
		return nil
	}
	buffer := make([]byte, 1<<20)
	for offset := int64(0); offset < im.length; offset += int64(len(buffer)) {
		count, err := im.file.ReadAt(buffer, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if slices.ContainsFunc(buffer[:count], func(b byte) bool { return b != 0 }) {
			return errs.Invalid("it holds data and has no record (%s), so it is a raw image, whose blocks have no metadata", im.RecordPath)
		}
	}
	return nil
}

func (im *image) reopen(info Info) (Info, error) {
	if im.Format != (nvme.Format{}) {
		asked, err := im.format(info.BlockSize)
		if err != nil {
			return info, err
		}
		if asked != info.Format {
			return info, errs.Invalid("it has %s (recorded in %s), and can't be opened with %s", describe(info.Format), im.RecordPath, describe(asked))
		}
	}
	blocks, err := im.countBlocks(info.Format)
	if err != nil || blocks == info.Blocks {
		return info, err
	}
	if im.Size == 0 {
		size := uint64(info.BlockSize)
		return info, errs.Invalid("its size was %d bytes and is now %d; if that was meant, give the new size", info.Blocks*size, blocks*size)
	}
	info.Blocks = blocks
	if im.ReadOnly {
		return info, nil
	}
	return info, writeRecord(im.RecordPath, info)
}

func (im *image) countBlocks(format nvme.Format) (uint64, error) {
	stride := int64(format.ExtendedSize())
	blocks := im.length / stride
	switch size := blocks * int64(format.BlockSize); {
	case blocks == 0 || im.regular && im.length%stride != 0:
		return 0, errs.Invalid("its %d bytes aren't a whole number of %d-byte blocks", im.length, stride)
	case im.Size != 0 && im.Size != size:
		return 0, errs.Invalid("its size is %d bytes, not %d, and an existing file is never resized; leave the size out to use it as it is", size, im.Size)
	}
	return uint64(blocks), nil
}

func describe(format nvme.Format) string {
	text := fmt.Sprintf("%d-byte blocks", format.BlockSize)
	if format.MetadataSize > 0 {
		text += fmt.Sprintf(" with %d bytes of metadata", format.MetadataSize)
	}
	if format.Protection != 0 {
		text += fmt.Sprintf(" and protection type %d", format.Protection)
	}
	return text
}
