package checkrun

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/test/must"
)

func finding(kind report.Kind, function string) *report.Finding {
	frames := []report.Frame{{Function: function, File: "/source/a b.c", Line: 7}}
	return &report.Finding{Kind: kind, Text: "it [happened](here)", Stacks: []report.Stack{{Label: "It was done", Frames: frames}}}
}

// printed returns the report of some records, and their log.
func printed(records ...report.Record) (string, *report.Log) {
	var in, out bytes.Buffer
	for _, r := range records {
		must.Do(json.NewEncoder(&in).Encode(r))
	}
	p := newPrinter(&out, &in, nil)
	p.catchUp(true)
	p.summarize()
	return out.String(), &p.log
}

func TestAWaitIsAnErrorUntilEveryProcessHasLeftIt(t *testing.T) {
	waits := []report.Record{
		{PID: 1, Pending: 1, Finding: finding(report.NoReceive, "f")},
		{PID: 2, Pending: 1, Finding: finding(report.NoReceive, "f")},
		{PID: 1, Pending: 1},
		{PID: 2, Pending: 1},
	}
	for count, want := range map[int]string{3: "1 error, 0 warnings", 4: "0 errors, 1 warning"} {
		if text, _ := printed(waits[:count]...); !strings.Contains(text, want) {
			t.Errorf("after %d records, the report lacks %q:\n%s", count, want, text)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	text, log := printed(report.Record{Program: "a\x1b[2J", Finding: finding(report.Leak, "f\nerror: forged")})
	if strings.Contains(text, "\x1b") || strings.Contains(text, "\nerror: forged") {
		t.Errorf("a name steers the report:\n%q", text)
	}
	var sarif bytes.Buffer
	must.Do(writeSARIF(&sarif, log, "/source", "1"))
	for _, want := range []string{`"uri": "a%20b.c"`, `it \\[happened\\](here)`} {
		if !strings.Contains(sarif.String(), want) {
			t.Errorf("the SARIF lacks %s:\n%s", want, &sarif)
		}
	}
}

func TestSuppressionsAreReadAsPeopleTypeThem(t *testing.T) {
	all := must.Get(parseSuppressions(strings.NewReader("\ufeff# known\r\n\r\n leak : pool::*get \r\n")))
	for function, want := range map[string]bool{"pool::slab::get": true, "pool::put": false} {
		if all.hide(report.Record{Finding: finding(report.Leak, function)}) != want {
			t.Errorf("%s: hidden is not %v", function, want)
		}
	}
	for text, want := range map[string]string{"\nleak": "line 2: \"leak\" is not KIND:PATTERN", "leek:*": "did you mean leak?"} {
		if _, err := parseSuppressions(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, not %q", text, err, want)
		}
	}
}

func FuzzSuppressions(f *testing.F) {
	f.Add("leak:a*b\n# comment\n*:c")
	f.Fuzz(func(_ *testing.T, text string) {
		all, _ := parseSuppressions(strings.NewReader(text))
		all.hide(report.Record{Finding: finding(report.Leak, text)})
	})
}

func FuzzRecords(f *testing.F) {
	f.Add(must.Get(json.Marshal(report.Record{Pending: 1, Finding: finding(report.Leak, "f")})))
	f.Fuzz(func(t *testing.T, line []byte) {
		var out bytes.Buffer
		p := newPrinter(&out, bytes.NewReader(append(line, '\n')), nil)
		if !bytes.Contains(bytes.ToLower(line), []byte("module")) { // It would name a file to read.
			p.catchUp(true)
		}
		if bytes.Contains(out.Bytes(), []byte{0x1b}) {
			t.Errorf("an escape got through: %q", &out)
		}
	})
}
