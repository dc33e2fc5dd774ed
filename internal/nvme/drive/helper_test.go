package drive

import "github.com/softverbs/softverbs/internal/nvme"

// Read fills data, which has nvme.Format.TransferSize bytes for each block.
func (n *Namespace) Read(io nvme.IO, data []byte) error { return n.executeIO(nvme.OpRead, io, data) }

// Write stores data, which has nvme.Format.TransferSize bytes for each block.
func (n *Namespace) Write(io nvme.IO, data []byte) error { return n.executeIO(nvme.OpWrite, io, data) }

// WriteZeroes makes blocks read as zeros.
func (n *Namespace) WriteZeroes(io nvme.IO) error { return n.executeIO(nvme.OpWriteZeroes, io, nil) }

// Deallocate frees blocks, which then read as if never written.
func (n *Namespace) Deallocate(lba uint64, blocks uint32) error {
	command := nvme.DeallocateRanges(0, 1)
	return n.Execute(&command, nvme.Bytes(&nvme.Range{LBA: lba, Blocks: blocks}))
}

func (n *Namespace) executeIO(opcode nvme.Opcode, io nvme.IO, data []byte) error {
	if io.Blocks == 0 || io.Blocks > nvme.MaxBlocks {
		return nvme.InvalidField
	}
	command := io.Command(opcode, 0)
	return n.Execute(&command, data)
}
