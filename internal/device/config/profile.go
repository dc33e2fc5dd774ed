package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/softverbs/softverbs/internal/verbs"
)

// LoadProfile returns the built-in profile with this name, or else the one in this TOML file.
// The empty name is the default profile.
func LoadProfile(nameOrPath string) (verbs.Caps, error) {
	builtIn, unknown := verbs.Lookup(cmp.Or(nameOrPath, "default"))
	if unknown == nil {
		return builtIn, nil
	}
	text, err := readFile(nameOrPath)
	if errors.Is(err, fs.ErrNotExist) && !strings.ContainsAny(nameOrPath, "./") {
		return verbs.Caps{}, fmt.Errorf("%w, and no file has that name", unknown)
	}
	if err != nil {
		return verbs.Caps{}, fmt.Errorf("%w: name a built-in profile or a TOML file", err)
	}
	return parseProfile(nameOrPath, text)
}

func parseProfile(path string, text []byte) (verbs.Caps, error) {
	var values map[string]any
	source, err := Decode(path, text, &values)
	if err != nil {
		return verbs.Caps{}, err
	}
	if len(values) == 0 {
		return verbs.Caps{}, fmt.Errorf(`%s:1: the profile sets nothing; start it with a line such as base = "cx7"`, path)
	}
	profile := verbs.Default()
	if base, given := values["base"]; given {
		profile, err = verbs.Lookup(fmt.Sprint(base))
		if err != nil {
			return verbs.Caps{}, source.Errorf("base", "base: %w", err)
		}
		delete(values, "base")
	}
	profile.Profile = filepath.Base(path)
	byLine := func(a, b string) int { return cmp.Compare(source.Line(a), source.Line(b)) }
	for _, key := range slices.SortedFunc(maps.Keys(values), byLine) {
		if err := override(&profile, key, values[key]); err != nil {
			return verbs.Caps{}, source.Errorf(key, "%w", err)
		}
	}
	if conflict, ok := errors.AsType[*verbs.ConflictError](profile.Validate()); ok {
		return verbs.Caps{}, source.Errorf(slices.MaxFunc(conflict.Keys, byLine), "%w", conflict)
	}
	profile.ClearUnusedLimits()
	return profile, nil
}

func override(profile *verbs.Caps, key string, written any) error {
	keys := []string{"base"}
	for _, field := range verbs.Fields() {
		keys = append(keys, field.Key)
		if field.Key == key {
			value, err := convert(field, written)
			if err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
			return field.Set(profile, value)
		}
	}
	if meant := Closest(key, keys); meant != "" {
		return fmt.Errorf("unknown key %q: did you mean %s?", key, meant)
	}
	return fmt.Errorf("unknown key %q; 'softverbs profiles' lists the keys", key)
}

// convert turns a TOML value into one of the field's type.
func convert(field verbs.Field, written any) (any, error) {
	var expected string
	switch field.Get(&verbs.Caps{}).(type) {
	case bool:
		if value, ok := written.(bool); ok {
			return value, nil
		}
		expected = "true or false, without quotes"
	case int64:
		if value, ok := written.(int64); ok {
			return value, nil
		}
		if text, ok := written.(string); ok && field.Bytes {
			return ParseSize(text)
		}
		expected = "a whole number, without quotes"
	case string:
		if name, ok := written.(string); ok {
			return name, nil
		}
		expected = "a name in quotes"
	case verbs.Access:
		if names, ok := written.([]any); ok {
			return parseAccess(names)
		}
		expected = `a list such as ["LocalWrite", "RemoteRead"]`
	}
	return nil, fmt.Errorf("expected %s", expected)
}

func parseAccess(names []any) (access verbs.Access, err error) {
	for _, name := range names {
		flag, err := verbs.ParseAccess(fmt.Sprint(name))
		if err != nil {
			return 0, err
		}
		access |= flag
	}
	return access, nil
}
