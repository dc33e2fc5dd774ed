// Package reject carries a server's reason for rejecting a connection to its client, as text.
package reject

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/softverbs/softverbs/rdma"
)

const maxReason = 148

// Send rejects a request to connect.
func Send(in *rdma.Incoming, reason error) {
	text := []byte(reason.Error())
	_ = in.Reject(text[:min(len(text), maxReason)]) // The client may have given up.
}

// Reason returns the text that came with an error of Dial, or "".
func Reason(err error) string {
	if rejected, ok := errors.AsType[*rdma.RejectedError](err); ok {
		return Text(rejected.PrivateData)
	}
	return ""
}

// Explain puts the server's reason, if it gave one, in place of an error of Dial.
func Explain(server string, err error) error {
	if reason := Reason(err); reason != "" {
		return fmt.Errorf("%s refuses: %s", server, reason)
	}
	return err
}

// Text makes what a peer sent fit for a terminal.
func Text(sent []byte) string {
	sent, _, _ = bytes.Cut(sent, []byte{0})
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, string(sent))
}
