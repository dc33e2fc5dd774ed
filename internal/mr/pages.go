package mr

import (
	"sort"

	"github.com/softverbs/softverbs/internal/mr/dma"
)

// pageSize is the unit in which a fast-registration key's capacity is counted.
const pageSize = 4096

// pageList is scattered memory addressed as if it were contiguous.
type pageList []extent

type extent struct {
	memory []byte
	end    uint64 // the list's length up to and including this extent
}

func newPageList(buffers [][]byte) (list pageList, pages int) {
	var end uint64
	for _, buffer := range buffers {
		if len(buffer) > 0 {
			end += uint64(len(buffer))
			list = append(list, extent{buffer, end})
			pages += (int(dma.Address(buffer)%pageSize) + len(buffer) + pageSize - 1) / pageSize
		}
	}
	return list, pages
}

// run returns the contiguous bytes at offset, at most limit of them.
func (l pageList) run(offset, limit uint64) []byte {
	i := sort.Search(len(l), func(i int) bool { return l[i].end > offset })
	if i == len(l) {
		return nil
	}
	rest := l[i].memory[uint64(len(l[i].memory))-(l[i].end-offset):]
	return rest[:min(uint64(len(rest)), limit)]
}

func (l pageList) Len() int64 {
	if len(l) == 0 {
		return 0
	}
	return int64(l[len(l)-1].end)
}

func (l pageList) ReadAt(p []byte, offset int64) error {
	return l.each(p, offset, dma.Copy)
}

func (l pageList) WriteAt(p []byte, offset int64) error {
	return l.each(p, offset, func(part, memory []byte) error { return dma.Place(memory, part) })
}

func (l pageList) each(p []byte, offset int64, move func(part, memory []byte) error) error {
	for len(p) > 0 {
		memory := l.run(uint64(offset), uint64(len(p)))
		if len(memory) == 0 {
			return dma.ErrFault
		}
		if err := move(p[:len(memory)], memory); err != nil {
			return err
		}
		p = p[len(memory):]
		offset += int64(len(memory))
	}
	return nil
}
