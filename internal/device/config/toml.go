// Package config reads what users write: TOML files, device profiles, sizes and switches. Its errors
// name the file and the line. It knows nothing of devices or commands.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

// maxFileSize keeps a disk image that was named by mistake out of memory. It has room for a target
// with thousands of namespaces.
const maxFileSize = 1 << 20

// DecodeFile is Decode on the file at path.
func DecodeFile(path string, target any) (*Source, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return Decode(path, text, target)
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	// One byte more lets Decode see that the file is too large.
	return io.ReadAll(io.LimitReader(file, maxFileSize+1))
}

// Decode reads TOML into target, and refuses a key that target has no field for. An error starts
// with name and the line. The Source lets later checks do the same.
func Decode(name string, text []byte, target any) (*Source, error) {
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s: over %s, which is too large for a configuration file", name, FormatSize(maxFileSize))
	}
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	if line := firstBinaryLine(text); line > 0 {
		return nil, fmt.Errorf("%s:%d: not UTF-8 text; save the file as UTF-8", name, line)
	}
	if err := checkShape(name, text, target); err != nil {
		return nil, err
	}
	source := newSource(name, text)
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(target)
	if err == nil {
		return source, source.checkCase(target)
	}
	if strict, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := strict.Errors[0].Position()
		return nil, fmt.Errorf("%s:%d: %w", name, line, unknownKeyOf(target, strict.Errors[0].Key()))
	}
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := bad.Position()
		if isNoBreakSpace(text, line, column) {
			return nil, fmt.Errorf("%s:%d: a no-break space, as pasted from a web page; use a plain space", name, line)
		}
		return nil, fmt.Errorf("%s:%d: %s", name, line, explain(bad))
	}
	return nil, fmt.Errorf("%s: %w", name, err)
}

// firstBinaryLine returns the number of the first line that is not UTF-8 text, or 0 if all are.
func firstBinaryLine(text []byte) int {
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return number
		}
	}
	return 0
}

// isNoBreakSpace looks at a position whose line and column, in bytes, count from 1.
func isNoBreakSpace(text []byte, line, column int) bool {
	for content := range bytes.Lines(text) {
		line--
		if line == 0 {
			return bytes.HasPrefix(content[min(max(column-1, 0), len(content)):], []byte("\u00A0"))
		}
	}
	return false
}

var wrongType = regexp.MustCompile(`^cannot decode TOML (.+?) into (?:.* of type )?\*?(\S+)`)

// explain words the decoder's error without Go's names for things.
func explain(err *toml.DecodeError) string {
	text := strings.TrimPrefix(err.Error(), "toml: ")
	if parts := wrongType.FindStringSubmatch(text); parts != nil {
		text = fmt.Sprintf("expected %s, not this %s", describeType(parts[2]), parts[1])
	}
	if key := err.Key(); len(key) > 0 {
		return strings.Join(key, ".") + ": " + text
	}
	return text
}

func describeType(goType string) string {
	switch {
	case goType == "bool":
		return "true or false"
	case goType == "string":
		return "a string in quotes"
	case goType == "config.Size":
		return "a size"
	case strings.HasPrefix(goType, "int"), strings.HasPrefix(goType, "uint"):
		return "a whole number"
	case strings.HasPrefix(goType, "[]"):
		return "a list"
	}
	return "another kind of value"
}
