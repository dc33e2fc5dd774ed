package config

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// Source knows on which line of a file each key stands. A key is a dotted path in which the tables
// of an array are numbered from 0: "subsystem.1.namespace.0.size".
type Source struct {
	name  string
	lines map[string]int
}

// newSource indexes as much of text as parses.
func newSource(name string, text []byte) *Source {
	source := &Source{name, map[string]int{}}
	var parser unstable.Parser
	parser.Reset(text)
	table, arrayLengths := "", map[string]int{}
	line := 1
	counted := uint32(0)
	for parser.NextExpression() {
		node := parser.Expression()
		path := ""
		if node.Kind == unstable.KeyValue {
			path = table
		}
		for keys := node.Key(); keys.Next(); {
			key := keys.Node()
			line = line + bytes.Count(text[counted:key.Raw.Offset], []byte("\n"))
			counted = key.Raw.Offset
			path = source.note(path+string(key.Data), line)
			if node.Kind == unstable.ArrayTable && keys.IsLast() {
				arrayLengths[path]++
			}
			if length := arrayLengths[path]; length > 0 {
				path = source.note(path+strconv.Itoa(length-1), line)
			}
		}
		if node.Kind != unstable.KeyValue {
			table = path
		}
	}
	return source
}

// note records a key's first line, and returns the prefix of the keys under it.
func (s *Source) note(key string, line int) string {
	if s.lines[key] == 0 {
		s.lines[key] = line
	}
	return key + "."
}

// Line returns the line of key or else of the nearest table around it, and 0 if there is none.
func (s *Source) Line(key string) int {
	for s.lines[key] == 0 && strings.Contains(key, ".") {
		key = key[:strings.LastIndexByte(key, '.')]
	}
	return s.lines[key]
}

// Errorf is fmt.Errorf with the file and the key's line in front.
func (s *Source) Errorf(key, format string, args ...any) error {
	if line := s.Line(key); line > 0 {
		return fmt.Errorf("%s:%d: %w", s.name, line, fmt.Errorf(format, args...))
	}
	return fmt.Errorf("%s: %w", s.name, fmt.Errorf(format, args...))
}
