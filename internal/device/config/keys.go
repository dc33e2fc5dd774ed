package config

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// keysOf returns the keys of the table at path in a struct's TOML.
func keysOf(table reflect.Type, path []string) (keys []string) {
	for table.Kind() == reflect.Pointer || table.Kind() == reflect.Slice {
		table = table.Elem()
	}
	if table.Kind() != reflect.Struct {
		return nil
	}
	for field := range table.Fields() {
		switch key := cmp.Or(field.Tag.Get("toml"), strings.ToLower(field.Name)); {
		case field.Anonymous:
			keys = append(keys, keysOf(field.Type, path)...)
		case len(path) > 0 && key == path[0]:
			return keysOf(field.Type, path[1:])
		case len(path) == 0 && field.IsExported():
			keys = append(keys, key)
		}
	}
	return keys
}

func unknownKeyOf(target any, path []string) error {
	last := len(path) - 1
	typed := strings.Join(path, ".")
	keys := keysOf(reflect.TypeOf(target), path[:last])
	if meant := Closest(path[last], keys); meant != "" {
		return fmt.Errorf("unknown key %q: did you mean %s?", typed, meant)
	}
	if len(keys) == 0 {
		return fmt.Errorf("unknown key %q", typed)
	}
	return fmt.Errorf("unknown key %q: the keys here are %s", typed, strings.Join(keys, ", "))
}

// checkCase refuses capitals in a struct's keys. The decoder ignores case, and so would let one
// spelling of a key silently replace another.
func (s *Source) checkCase(target any) error {
	if keysOf(reflect.TypeOf(target), nil) == nil {
		return nil
	}
	for _, path := range slices.Sorted(maps.Keys(s.lines)) {
		if key := path[strings.LastIndexByte(path, '.')+1:]; key != strings.ToLower(key) {
			return s.Errorf(path, "unknown key %q: did you mean %s?", key, strings.ToLower(key))
		}
	}
	return nil
}
