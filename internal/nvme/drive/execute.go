package drive

import (
	"errors"
	"runtime/debug"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/nvme"
)

// maxInlineRead bounds how long one TryExecute keeps its caller.
const maxInlineRead = 1 << 20

// Execute runs an I/O command on data, whatever its namespace ID and data pointer say.
func (n *Namespace) Execute(command *nvme.Command, data []byte) error {
	if err := n.executeCached(command, data); err != nil || !needsSync(command) {
		return err
	}
	return n.Flush()
}

// TryExecute is Execute if that needs no waiting. Otherwise it isn't done, though it may have
// written to a Read's data.
func (n *Namespace) TryExecute(command *nvme.Command, data []byte) (done bool, err error) {
	if command.Opcode != nvme.OpRead || n.cached == nil || len(data) > maxInlineRead || needsSync(command) || !n.open.TryRLock() {
		return false, nil
	}
	defer n.open.RUnlock()
	err = n.run(command, data, false)
	if errors.Is(err, errWouldBlock) {
		return false, nil
	}
	return true, n.count(err)
}

// executeCached is Execute without the sync.
func (n *Namespace) executeCached(command *nvme.Command, data []byte) error {
	n.open.RLock()
	defer n.open.RUnlock()
	return n.count(n.run(command, data, true))
}

// needsSync is true of a Read with FUA too: what it returns must be on storage.
func needsSync(command *nvme.Command) bool {
	switch command.Opcode {
	case nvme.OpRead, nvme.OpWrite, nvme.OpWriteZeroes:
		return command.IO().Control&nvme.FUA != 0
	default:
		return command.Opcode == nvme.OpFlush
	}
}

// DataLength checks an I/O command, all but its namespace ID and data pointer, and returns how
// many bytes of data it has.
func (n *Namespace) DataLength(command *nvme.Command) (int, error) {
	var length int
	var err error
	switch io := command.IO(); command.Opcode {
	case nvme.OpFlush:
	case nvme.OpRead, nvme.OpWrite:
		length = int(io.Blocks) * n.info.TransferSize(io.Control)
		err = n.checkIO(io)
	case nvme.OpWriteZeroes:
		err = n.checkIO(io)
	case nvme.OpDatasetManagement:
		ranges, _ := command.Dataset()
		length = ranges * nvme.RangeSize
	default:
		return 0, nvme.InvalidOpcode
	}
	switch {
	case command.Flags&nvme.FlagsFused != 0:
		return 0, nvme.InvalidField
	case err != nil:
		return 0, err
	case n.info.ReadOnly && command.Opcode != nvme.OpRead && command.Opcode != nvme.OpFlush:
		return 0, nvme.WriteProtected
	}
	return length, nil
}

func (n *Namespace) checkIO(io nvme.IO) error {
	if !n.contains(io.LBA, io.Blocks) {
		return nvme.LBAOutOfRange
	}
	// Type 1's reference tag is the block's address, and type 3 has none to check.
	if io.Control&nvme.CheckRef != 0 && (n.info.Protection == 1 && io.RefTag != uint32(io.LBA) || n.info.Protection == 3) {
		return nvme.InvalidProtection
	}
	return nil
}

func (n *Namespace) contains(lba uint64, blocks uint32) bool {
	return lba <= n.info.Blocks && uint64(blocks) <= n.info.Blocks-lba
}

func (n *Namespace) run(command *nvme.Command, data []byte, mayBlock bool) (err error) {
	if n.closed {
		return nvme.NamespaceNotReady
	}
	length, err := n.DataLength(command)
	if err != nil {
		return err
	}
	// Linux sends a buffer for the most ranges that there could be.
	if len(data) < length || len(data) > length && command.Opcode != nvme.OpDatasetManagement {
		return nvme.InvalidSGLLength
	}
	defer dma.Catch(debug.SetPanicOnFault(true), &err)
	switch command.Opcode {
	case nvme.OpRead:
		return n.read(command.IO(), data, mayBlock)
	case nvme.OpWrite:
		return n.write(command.IO(), data)
	case nvme.OpWriteZeroes:
		return n.writeZeroes(command.IO())
	case nvme.OpDatasetManagement:
		if _, deallocate := command.Dataset(); deallocate {
			return n.deallocate(data[:length])
		}
	}
	return nil
}
