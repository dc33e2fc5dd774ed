package checkrun

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/device/config"
)

// suppression hides the findings of a kind that have a matching frame.
type suppression struct {
	// kind is empty for every kind.
	kind    report.Kind
	pattern *regexp.Regexp
}

// Suppressions says which findings the user doesn't want to hear of.
type Suppressions []suppression

// ReadSuppressions reads lines of the form KIND:PATTERN.
func ReadSuppressions(path string) (Suppressions, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	all, err := parseSuppressions(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return all, nil
}

func parseSuppressions(text io.Reader) (all Suppressions, err error) {
	lines := bufio.NewScanner(text)
	for number := 1; lines.Scan(); number++ {
		line := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		if line == "" || line[0] == '#' {
			continue
		}
		s, err := parseSuppression(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		all = append(all, s)
	}
	return all, lines.Err()
}

func parseSuppression(line string) (s suppression, err error) {
	kind, pattern, _ := strings.Cut(line, ":")
	kind = strings.TrimSpace(kind)
	pattern = strings.TrimSpace(pattern)
	if pattern == "" {
		return s, fmt.Errorf("%q is not KIND:PATTERN, such as leak:my_function or small-cq:*", line)
	}
	if kind != "*" {
		s.kind = report.Kind(kind)
		if !slices.Contains(report.Kinds(), s.kind) {
			return s, unknownKind(kind)
		}
	}
	s.pattern, err = regexp.Compile(strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*"))
	return s, err
}

func unknownKind(typed string) error {
	var names []string
	for _, kind := range report.Kinds() {
		names = append(names, string(kind))
	}
	if meant := config.Closest(typed, names); meant != "" {
		return fmt.Errorf("there is no kind %q: did you mean %s?", typed, meant)
	}
	return fmt.Errorf("there is no kind %q: the kinds are %s", typed, strings.Join(names, ", "))
}

func (all Suppressions) hide(r report.Record) bool {
	names := []string{r.Program}
	for _, stack := range r.Finding.Stacks {
		for _, frame := range stack.Frames {
			names = append(names, frame.Function, frame.File, frame.Module)
		}
	}
	return slices.ContainsFunc(all, func(s suppression) bool {
		return (s.kind == "" || s.kind == r.Finding.Kind) && slices.ContainsFunc(names, s.pattern.MatchString)
	})
}
