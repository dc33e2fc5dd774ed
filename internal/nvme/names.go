package nvme

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/softverbs/softverbs/internal/device/hostaddr"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// CheckNQN says why a name can't be a subsystem's or a host's.
func CheckNQN(name string) error {
	unprintable := func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }
	switch {
	case !strings.HasPrefix(name, "nqn."):
		return errs.Invalid("%q isn't an NQN: write one like nqn.2026-01.com.example:disk", name)
	case len(name) > MaxNQN:
		return errs.Invalid("an NQN has at most %d bytes, and %.40q… has %d", MaxNQN, name, len(name))
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unprintable):
		return errs.Invalid("the NQN %q has a space or an unprintable character", name)
	case name == DiscoveryNQN:
		return errs.Invalid("%s is reserved for discovery", name)
	}
	return nil
}

// WithPort returns a target's address as "host:port", with the usual port if it has none.
func WithPort(address string) (string, error) {
	if _, _, err := hostaddr.Split(address); err == nil {
		return address, nil
	}
	host := strings.Trim(address, "[]")
	// Digits alone are a port that has lost its host.
	isName := strings.Trim(host, "0123456789") != "" && !strings.ContainsAny(host, ":/ ")
	if _, err := netip.ParseAddr(host); err != nil && !isName {
		return "", errs.Invalid("%q is not an address: type HOST or HOST:PORT, such as 127.0.0.1:%d or [::1]:%[2]d", address, Port)
	}
	return net.JoinHostPort(host, strconv.Itoa(Port)), nil
}
