package drive

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/qpair"
	"github.com/softverbs/softverbs/internal/sys/backing"
	"github.com/softverbs/softverbs/test/must"
)

const lendingSize = 1 << 20

// newLendingRig serves a file that is in the page cache, and whose bytes count its 512-byte blocks.
func newLendingRig(t *testing.T, options Options) (r *rig, n *Namespace, path string) {
	path = filepath.Join(t.TempDir(), "image")
	content := make([]byte, lendingSize)
	for i := range content {
		content[i] = byte(i / 512)
	}
	must.Do(os.WriteFile(path, content, 0o600))
	n = must.Get(Open(path, options))
	t.Cleanup(func() { _ = n.Close() })
	return newRig(t, n, 4, 4), n, path
}

func (r *rig) borrow(opcode nvme.Opcode, io nvme.IO) qpair.Loan {
	return r.host.Borrow(new(command(0, opcode, io, r.buffer[:512*io.Blocks])))
}

func TestALoanOutlivesItsNamespace(t *testing.T) {
	r, n, _ := newLendingRig(t, Options{})
	loan := r.borrow(nvme.OpRead, nvme.IO{LBA: 7, Blocks: 2})
	must.Do(n.Close())
	if want := append(bytes.Repeat([]byte{7}, 512), bytes.Repeat([]byte{8}, 512)...); !bytes.Equal(loan.Data, want) {
		t.Fatalf("the loan has %d bytes, which are not blocks 7 and 8", len(loan.Data))
	}
	if usage := n.Usage(); usage.Reads != 1 || usage.BytesRead != 1024 {
		t.Errorf("the loan was counted as %+v", usage)
	}
	loan.From.Release()
	if users := n.mapping.users.Load(); users != 0 || r.borrow(nvme.OpRead, nvme.IO{Blocks: 1}).From != nil {
		t.Errorf("the closed namespace still lends, or has %d users", users)
	}
}

func TestATruncationSpoilsALoan(t *testing.T) {
	r, _, path := newLendingRig(t, Options{})
	loan := r.borrow(nvme.OpRead, nvme.IO{Blocks: 8})
	defer loan.From.Release()
	must.Do(os.Truncate(path, 100))
	if err := loan.From.Verify(); !errors.Is(err, backing.ErrTruncated) {
		t.Errorf("the loan's bytes have become zeros, and Verify gives %v", err)
	}
}

func TestOnlyAReadThatNeedsNothingElseIsLent(t *testing.T) {
	const blocks = lendingSize / 512
	r, _, _ := newLendingRig(t, Options{})
	readOnly, _, _ := newLendingRig(t, Options{ReadOnly: true})
	stalled, _, _ := newLendingRig(t, Options{})
	stalled.drive.Stall()
	for name, loan := range map[string]qpair.Loan{
		"a Write":            r.borrow(nvme.OpWrite, nvme.IO{Blocks: 1}),
		"a Read with FUA":    r.borrow(nvme.OpRead, nvme.IO{Blocks: 1, Control: nvme.FUA}),
		"the last page":      r.borrow(nvme.OpRead, nvme.IO{LBA: blocks - 1, Blocks: 1}),
		"past the end":       r.borrow(nvme.OpRead, nvme.IO{LBA: blocks, Blocks: 1}),
		"a read-only file":   readOnly.borrow(nvme.OpRead, nvme.IO{Blocks: 1}),
		"of a stalled drive": stalled.borrow(nvme.OpRead, nvme.IO{Blocks: 1}),
	} {
		if loan.From != nil {
			t.Errorf("%s was lent", name)
		}
	}
}
