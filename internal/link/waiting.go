package link

import "fmt"

// ErrAllBusy is an ErrBusy for a buffer that all destinations share, so that trying the next is futile.
var ErrAllBusy = fmt.Errorf("%w for a payload to anyone", ErrBusy)

// Reconnected is given to Receiver.Dropped when a link that seemed lossless may have lost packets to or
// from a device, and can carry them again.
type Reconnected struct{ Slot uint8 }

func (Reconnected) Error() string { return "the stream was down, and has been connected again" }

// Mark is a moment in a link's traffic, for Link.Lagging. The zero Mark stands for the present.
type Mark uint64
