package reuseport

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// An unsteered group can't count on the kernel's locks either, so its members write their records
// into the registry's file. Each slot has a heading there, with its UDP port and how many cells it
// uses, and an area of cells. A cell holds the offset that the record would have locked, or 0.
//
// Only a slot's holder writes to them, and a record never moves, so readers need no lock. What a
// dead member leaves behind doesn't count, since its slot's name is free.
const (
	firstHeading = 64 // after the secret and the number of slots
	headingSize  = 4
	cellSize     = 8
	maxCells     = 1<<16 - 1
	areaSize     = (maxCells + 1) * cellSize // Area 0 is where the headings are.
)

var native = binary.NativeEndian

// table is one member's view of them. The registry's lock guards slot, port and cells.
type table struct {
	file     int
	endpoint Endpoint
	slot     uint8
	port     uint16
	cells    []int64
}

// enter starts a slot's entries afresh.
func (t *table) enter(slot uint8, port uint16) error {
	t.slot = slot
	t.port = port
	t.cells = nil
	return t.writeHeading()
}

func (t *table) writeHeading() error {
	heading := native.AppendUint16(native.AppendUint16(nil, t.port), uint16(len(t.cells)))
	_, err := unix.Pwrite(t.file, heading, firstHeading+int64(t.slot)*headingSize)
	return err
}

// read gives zeros for what has never been written.
func (t *table) read(offset int64, size int) []byte {
	contents := make([]byte, size)
	_, _ = unix.Pread(t.file, contents, offset)
	return contents
}

func (t *table) portOf(slot uint8) uint16 {
	return native.Uint16(t.read(firstHeading+int64(slot)*headingSize, headingSize))
}

func (t *table) add(record int64) error {
	if slices.Contains(t.cells, record) {
		return nil
	}
	if !slices.Contains(t.cells, 0) {
		if len(t.cells) == maxCells {
			return errs.New(unix.ENOLCK, "a device may hold %d RDMA ports where the kernel lacks port steering", maxCells)
		}
		t.cells = append(t.cells, 0)
	}
	if err := t.replace(0, record); err != nil {
		return err
	}
	return t.writeHeading()
}

func (t *table) replace(old, record int64) error {
	index := slices.Index(t.cells, old)
	if index < 0 {
		return nil
	}
	t.cells[index] = record
	_, err := unix.Pwrite(t.file, native.AppendUint64(nil, uint64(record)), int64(t.slot)*areaSize+int64(index)*cellSize)
	return err
}

// others returns the records in a range that other living members hold.
func (t *table) others(start, length int64) (records []int64) {
	headings := t.read(firstHeading, (Slots+1)*headingSize)
	for slot := 1; slot <= Slots; slot++ {
		used := int(native.Uint16(headings[slot*headingSize+2:]))
		if used == 0 || slot == int(t.slot) {
			continue
		}
		for cell := range slices.Chunk(t.read(int64(slot)*areaSize, used*cellSize), cellSize) {
			record := int64(native.Uint64(cell))
			if record >= start && record-start < length && t.isHeld(uint8(slot)) {
				records = append(records, record)
			}
		}
	}
	return records
}

func (t *table) isHeld(slot uint8) bool {
	socket, err := unixsock.Open(unix.SOCK_DGRAM)
	if err != nil {
		return true // A port that seems taken does less harm than one that is given twice.
	}
	defer fds.Close(socket)
	return (&Directory{socket: socket}).exists(t.endpoint.name(slot))
}
