package config

import (
	"fmt"
	"strings"
)

// ParseSwitch reads the usual words for on and off.
func ParseSwitch(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "on", "true", "yes", "1":
		return true, nil
	case "off", "false", "no", "0":
		return false, nil
	}
	return false, fmt.Errorf("type on or off, not %q", text)
}
