package checkrun

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/softverbs/softverbs/internal/check/report"
)

// printer reads the processes' records as they come, and prints each mistake once.
type printer struct {
	out          io.Writer
	records      *bufio.Reader
	partial      []byte
	symbols      *symbolizer
	suppressions Suppressions
	log          report.Log
	suppressed   map[string]bool
	start        time.Time
}

func newPrinter(out io.Writer, records io.Reader, suppressions Suppressions) *printer {
	return &printer{
		out: out, records: bufio.NewReader(records), symbols: newSymbolizer(), suppressions: suppressions,
		suppressed: map[string]bool{}, start: time.Now(),
	}
}

func (p *printer) say(format string, args ...any) {
	_, _ = fmt.Fprintf(p.out, "softverbs check: "+format+"\n", args...) // The exit status tells too.
}

// catchUp takes the whole records that have been written. With final, nothing is kept back.
func (p *printer) catchUp(final bool) {
	for {
		line, err := p.records.ReadBytes('\n')
		p.partial = append(p.partial, line...)
		if err != nil {
			break
		}
		p.take(p.partial)
		p.partial = nil
	}
	for entry, hasPassed := range p.log.News(time.Since(p.start), final) {
		if hasPassed {
			p.say("the %s above has passed, so it counts as a warning", entry.Kind)
		} else {
			p.say("%s, process %d\n%v\n", report.Printable(entry.Program), entry.PID, &entry.Finding)
		}
	}
}

func (p *printer) take(line []byte) {
	var r report.Record
	if err := json.Unmarshal(line, &r); err != nil {
		p.say("a record is damaged, perhaps by a full disk: %v", err)
		return
	}
	if r.Finding != nil {
		p.symbols.resolve(r.Finding)
		if p.suppressions.hide(r) {
			p.suppressed[fmt.Sprint(r.Finding.Kind, r.Finding.Stacks)] = true
			return
		}
		shortenPaths(r.Finding)
	}
	p.log.Add(r)
}

// shortenPaths gives the files under the current directory their relative names.
func shortenPaths(f *report.Finding) {
	root, _ := os.Getwd() // Without it, the names stay absolute.
	for _, stack := range f.Stacks {
		for i := range stack.Frames {
			if path, inside := relative(stack.Frames[i].File, root); inside {
				stack.Frames[i].File = path
			}
		}
	}
}

func (p *printer) summarize() {
	errors, warnings := p.log.Counts()
	summary := english.Plural(errors, "error", "") + ", " + english.Plural(warnings, "warning", "")
	if len(p.suppressed) > 0 {
		summary += fmt.Sprintf(", %d suppressed", len(p.suppressed))
	}
	if p.log.Processes() == 0 {
		summary = "nothing was checked, because no process opened a device"
	}
	for _, line := range p.log.Portability() {
		p.say("%s", line)
	}
	p.say("%s", summary)
}
