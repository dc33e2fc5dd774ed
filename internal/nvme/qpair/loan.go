package qpair

import "github.com/softverbs/softverbs/internal/nvme"

// A drive in this process can answer a Read with the data where it lies, in place of a copy in the
// host's buffer. Such a command takes no entry of either queue.

// Loan is the data of a Read that has succeeded. The zero Loan stands for none.
type Loan struct {
	// Data may fault.
	Data []byte
	From LoanSource
}

// LoanSource keeps the data of loans in place.
type LoanSource interface {
	// Verify fails if what has been read from a loan so far may have been wrong.
	Verify() error
	// Release ends one loan.
	Release()
}

// Lender is a drive that lends.
type Lender interface {
	// Lend never waits. It returns no Loan unless the command is a Read that is sure to succeed.
	Lend(command *nvme.Command) Loan
}

// Offer lets the host borrow from a drive, until Close.
func (c *Controller) Offer(lender Lender) { c.submitted.SetDevice(lender) }

// Borrow offers a command to the drive. If that gives no Loan, Submit the command.
func (h *Host) Borrow(command *nvme.Command) Loan {
	lender, lends := h.submitted.Device().(Lender)
	if !lends || h.submitted.Broken() {
		return Loan{}
	}
	return lender.Lend(command)
}
