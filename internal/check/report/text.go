package report

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"unicode"
)

// Level returns "error" or "warning".
func (f *Finding) Level() string {
	if f.Warning {
		return "warning"
	}
	return "error"
}

// String lays the finding out for a person: the kind, what happened, where, and what to do.
func (f *Finding) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %s: %s\n", f.Level(), Printable(string(f.Kind)), Printable(f.Text))
	for _, stack := range f.Stacks {
		fmt.Fprintf(&text, "  %s here:\n", Printable(stack.Label))
		for i, frame := range stack.Frames {
			fmt.Fprintf(&text, "    #%d %s\n", i, Printable(frame.String()))
		}
	}
	advice := f.Kind.Advice()
	fmt.Fprintf(&text, "  On a card: %s\n  Fix: %s", advice.OnACard, advice.Fix)
	return text.String()
}

func (f Frame) String() string {
	function := cmp.Or(f.Function, "??")
	switch {
	case f.File != "":
		return fmt.Sprintf("%s %s:%d", function, f.File, f.Line)
	case f.Module != "":
		return fmt.Sprintf("%s (%s+%#x)", function, filepath.Base(f.Module), f.Offset)
	}
	return function
}

// Printable keeps a name that a user chose from steering a terminal or faking a line of the report.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}
