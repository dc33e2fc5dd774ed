package manual

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	markedTranscript = regexp.MustCompile("(?s)<!-- tested -->\n```console\n(.*?)```")
	// changeable matches what differs between runs and machines: addresses, QP numbers, process IDs,
	// and the lines of system headers.
	changeable = regexp.MustCompile(`0x[0-9a-f]{4,}|process \d+|/usr/include/\S+`)
)

// A transcript has commands after "$ ", and the lines that they print. The output may have more lines,
// which the transcript marks with "...".
func TestMarkedTranscriptsPrintWhatTheyShow(t *testing.T) {
	needPrograms(t)
	for path, text := range pages() {
		var commands string
		var shown []string
		for _, match := range markedTranscript.FindAllStringSubmatch(text, -1) {
			for line := range strings.Lines(match[1]) {
				if command, ok := strings.CutPrefix(line, "$ "); ok {
					commands += command
				} else if strings.TrimSpace(line) != "..." {
					shown = append(shown, line)
				}
			}
		}
		if commands == "" {
			continue
		}
		// A transcript may end with a command that fails, and shows the status where that matters.
		t.Run(filepath.Base(path), func(t *testing.T) { findInOrder(t, run(t, commands+"true\n"), shown) })
	}
}

func findInOrder(t *testing.T, output string, shown []string) {
	rest := strings.Split(output, "\n")
	for _, want := range shown {
		i := slices.IndexFunc(rest, func(line string) bool { return essence(line) == essence(want) })
		if i < 0 {
			t.Fatalf("the output lacks %q, or has it too early:\n%s", want, output)
		}
		rest = rest[i+1:]
	}
}

func essence(line string) string {
	return strings.Join(strings.Fields(changeable.ReplaceAllString(line, "?")), " ")
}
