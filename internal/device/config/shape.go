package config

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// The decoder's time or memory grows with the square of a key's depth, of the number of different
// keys, and of the number of unknown ones. These limits are far above what any real file needs.
const (
	maxDepth     = 16
	maxKeyLength = 128
	// maxKeys counts a key once, however many tables of an array have it.
	maxKeys = 512
	// maxValueLength is the length of the longest path.
	maxValueLength = 4096
)

// shapeChecker walks a file before it is decoded, and stops at the first key or value that passes a
// limit or that the target has no field for.
type shapeChecker struct {
	target any
	// seen holds the path of each key so far.
	seen map[string]bool
	// offset is where the latest key stands in the file.
	offset uint32
}

// checkShape leaves errors of syntax to the decoder, which stops at the same place.
func checkShape(name string, text []byte, target any) error {
	checker := shapeChecker{target: target, seen: map[string]bool{}}
	var parser unstable.Parser
	parser.Reset(text)
	var table []string
	for parser.NextExpression() {
		var err error
		if node := parser.Expression(); node.Kind == unstable.KeyValue {
			err = checker.checkValue(node, table, 0)
		} else {
			table, err = checker.checkKey(node, nil)
		}
		if err != nil {
			line := 1 + bytes.Count(text[:checker.offset], []byte("\n"))
			return fmt.Errorf("%s:%d: %w", name, line, err)
		}
	}
	return nil
}

// checkKey returns the whole path of a node's key, which stands in the given table.
func (c *shapeChecker) checkKey(node *unstable.Node, table []string) (path []string, err error) {
	path = slices.Clone(table)
	for parts := node.Key(); parts.Next(); {
		part := parts.Node()
		c.offset = part.Raw.Offset
		if len(part.Data) > maxKeyLength {
			return nil, fmt.Errorf("the key %.20q… has over %d bytes", part.Data, maxKeyLength)
		}
		path = append(path, string(part.Data))
		if len(path) > maxDepth {
			return nil, fmt.Errorf("a key lies more than %d tables deep", maxDepth)
		}
		if err := c.checkPath(path); err != nil {
			return nil, err
		}
	}
	return path, nil
}

func (c *shapeChecker) checkPath(path []string) error {
	joined := fmt.Sprintf("%q", path)
	if c.seen[joined] {
		return nil
	}
	c.seen[joined] = true
	if len(c.seen) > maxKeys {
		return fmt.Errorf("the file has over %d different keys", maxKeys)
	}
	// The decoder ignores case. It also judges the keys of whatever is not a struct.
	var lower []string
	for _, key := range path {
		lower = append(lower, strings.ToLower(key))
	}
	last := len(path) - 1
	known := keysOf(reflect.TypeOf(c.target), lower[:last])
	if known != nil && !slices.Contains(known, lower[last]) {
		return unknownKeyOf(c.target, path)
	}
	return nil
}

// checkValue checks a key with its value, or an element of a list. nesting counts the brackets and
// braces around the node.
func (c *shapeChecker) checkValue(node *unstable.Node, path []string, nesting int) error {
	switch {
	case nesting > maxDepth:
		return fmt.Errorf("a value lies more than %d lists or tables deep", maxDepth)
	case node.Kind == unstable.KeyValue:
		path, err := c.checkKey(node, path)
		if err != nil {
			return err
		}
		return c.checkValue(node.Value(), path, nesting)
	case node.Kind == unstable.Array, node.Kind == unstable.InlineTable:
		for children := node.Children(); children.Next(); {
			if err := c.checkValue(children.Node(), path, nesting+1); err != nil {
				return err
			}
		}
	case len(node.Data) > maxValueLength:
		return fmt.Errorf("%s: the value has over %d bytes", strings.Join(path, "."), maxValueLength)
	}
	return nil
}
