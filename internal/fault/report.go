// Package fault holds what users attach to a real device in order to find their bugs: injected
// faults, the check for missing FLUSHes, and explanations.
package fault

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"time"
)

// Reporter prints causes, one line each. Of those that differ only in their numbers it prints the
// first few, and then one a second.
type Reporter struct {
	out io.Writer
	now func() time.Time

	// mu guards the fields below it.
	mu    sync.Mutex
	kinds map[string]*kind
}

type kind struct {
	printed, skipped int
	last             time.Time
}

const (
	freeLines    = 3
	lineInterval = time.Second
	maxKinds     = 1024
)

var numbers = regexp.MustCompile(`[0-9][0-9a-fx.:]*`)

// NewReporter returns a Reporter that writes to out.
func NewReporter(out io.Writer) *Reporter {
	return &Reporter{out: out, now: time.Now, kinds: map[string]*kind{}}
}

// Report prints a cause, unless it is a repeat.
func (r *Reporter) Report(cause error) {
	text := strings.ReplaceAll(cause.Error(), "\n", "; ")
	shape := numbers.ReplaceAllLiteralString(text, "")
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.kinds[shape] == nil && len(r.kinds) >= maxKinds {
		shape = "" // the rest share one allowance
	}
	k := r.kinds[shape]
	if k == nil {
		k = new(kind)
		r.kinds[shape] = k
	}
	if k.printed >= freeLines && r.now().Sub(k.last) < lineInterval {
		k.skipped++
		return
	}
	if k.skipped > 0 {
		text += fmt.Sprintf(" (and %d more like it)", k.skipped)
	}
	*k = kind{printed: k.printed + 1, last: r.now()}
	_, _ = fmt.Fprintln(r.out, "softverbs:", text) // there is nowhere to report this failing
}
