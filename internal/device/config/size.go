package config

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

var sizeSyntax = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?|\.[0-9]+)[\s\pZ]*(?:([kmgtpe])(i?b?)|b|bytes?)?$`)

// ParseSize reads a number of bytes such as 4096, 4k, 1 MiB or 1.5G. As in fio and dd, k and KiB
// are 1024 and kB is 1000. Case doesn't matter.
func ParseSize(text string) (int64, error) {
	plain := strings.ToLower(strings.TrimSpace(text))
	parts := sizeSyntax.FindStringSubmatch(strings.TrimPrefix(plain, "-"))
	switch {
	case parts == nil:
		return 0, fmt.Errorf("%q isn't a size; write one like 4096, 4k, 1 MiB or 1.5G", text)
	case plain[0] == '-':
		return 0, fmt.Errorf("size %q is negative", text)
	}
	size, ok := new(big.Rat).SetString(parts[1])
	if !ok {
		return 0, fmt.Errorf("size %q has too many digits", text)
	}
	if prefix := parts[2]; prefix != "" {
		base := big.NewRat(1024, 1)
		if parts[3] == "b" {
			base.SetInt64(1000)
		}
		for range strings.Index("kmgtpe", prefix) + 1 {
			size.Mul(size, base)
		}
	}
	switch {
	case !size.IsInt():
		return 0, fmt.Errorf("size %q isn't a whole number of bytes", text)
	case !size.Num().IsInt64():
		return 0, fmt.Errorf("size %q is too large; it must be below 8 EiB", text)
	}
	return size.Num().Int64(), nil
}

// FormatSize writes a size exactly, as ParseSize reads it: "4 KiB", "1.5 GiB", "4104 B".
func FormatSize(size int64) string {
	fractions := [...]string{"", ".25", ".5", ".75"}
	for power := 6; power > 0; power-- {
		if unit := int64(1) << (10 * power); size >= unit && size%(unit/4) == 0 {
			quarters := size % unit / (unit / 4)
			return fmt.Sprintf("%d%s %ciB", size/unit, fractions[quarters], "KMGTPE"[power-1])
		}
	}
	return strconv.FormatInt(size, 10) + " B"
}

// Size is a number of bytes that is set from a flag (it is a pflag.Value) or from TOML.
// It is unsigned so that TOML refuses a negative number, and always fits an int64.
type Size uint64

// String is FormatSize, except that zero is "0", which pflag knows as having no default.
func (s Size) String() string {
	if s == 0 {
		return "0"
	}
	return FormatSize(int64(s))
}

// Type names the value in a command's help.
func (*Size) Type() string { return "size" }

// Set is ParseSize.
func (s *Size) Set(text string) error {
	size, err := ParseSize(text)
	if err == nil {
		*s = Size(size)
	}
	return err
}

// UnmarshalText is ParseSize.
func (s *Size) UnmarshalText(text []byte) error { return s.Set(string(text)) }
