// Package nvmftool is what the nvmf commands do beyond package nvmf: a target's configuration file
// and metrics, and a host's copying and measuring. It knows nothing of flags.
package nvmftool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/softverbs/softverbs/internal/device/config"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/drive"
	"github.com/softverbs/softverbs/nvmf"
)

// Config is a target's configuration file. Flags fill the same structure.
type Config struct {
	Listen       string      `toml:"listen"`
	Metrics      string      `toml:"metrics"`
	NoOffload    bool        `toml:"no_offload"`
	DriveTimeout string      `toml:"drive_timeout"`
	Subsystems   []Subsystem `toml:"subsystem"`

	// source is nil if the configuration came from flags.
	source *config.Source
}

// Subsystem is a [[subsystem]] table.
type Subsystem struct {
	NQN        string      `toml:"nqn"`
	AllowHosts []string    `toml:"allow_hosts"`
	Namespaces []Namespace `toml:"namespace"`
}

// Namespace is a [[subsystem.namespace]] table.
type Namespace struct {
	Path         string      `toml:"path"`
	ID           int         `toml:"id"`
	Size         config.Size `toml:"size"`
	BlockSize    config.Size `toml:"block_size"`
	MetadataSize config.Size `toml:"metadata_size"`
	Protection   int         `toml:"protection"`
	ReadOnly     bool        `toml:"read_only"`
	RecordPath   string      `toml:"record_path"`
}

// LoadConfig reads a file, whose paths are relative to its own directory.
func LoadConfig(path string) (c Config, err error) {
	c.source, err = config.DecodeFile(path, &c)
	if err != nil {
		return c, err
	}
	for _, s := range c.Subsystems {
		for i := range s.Namespaces {
			n := &s.Namespaces[i]
			n.Path = resolve(filepath.Dir(path), n.Path)
			n.RecordPath = resolve(filepath.Dir(path), n.RecordPath)
		}
	}
	return c, nil
}

func resolve(directory, path string) string {
	if rest, atHome := strings.CutPrefix(path, "~/"); atHome {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(directory, path)
}

func (c *Config) errorf(key, format string, args ...any) error {
	if c.source == nil {
		return fmt.Errorf(format, args...)
	}
	return c.source.Errorf(key, format, args...)
}

// Options checks the configuration and translates it, all but its addresses.
func (c *Config) Options() (o nvmf.TargetOptions, err error) {
	o.NoOffload = c.NoOffload
	if c.DriveTimeout != "" {
		o.DriveTimeout, err = time.ParseDuration(c.DriveTimeout)
		if err != nil || o.DriveTimeout <= 0 {
			return o, c.errorf("drive_timeout", "the drive timeout %q isn't a time above 0; write one like \"30s\"", c.DriveTimeout)
		}
	}
	if len(c.Subsystems) == 0 {
		return o, c.errorf("", "there is nothing to serve: add a [[subsystem]] with a [[subsystem.namespace]]")
	}
	named := map[string]bool{}
	for i, s := range c.Subsystems {
		key := "subsystem." + strconv.Itoa(i)
		if s.NQN != "" && named[s.NQN] {
			return o, c.errorf(key+".nqn", "two subsystems are named %s", s.NQN)
		}
		named[s.NQN] = true
		subsystem, err := c.subsystem(key, s)
		if err != nil {
			return o, err
		}
		o.Subsystems = append(o.Subsystems, subsystem)
	}
	return o, c.checkSharing()
}

// checkSharing refuses a file that two namespaces would both change. With one record between them
// they would come back from a restart with the same identity and format.
func (c *Config) checkSharing() error {
	images, records := map[string]Namespace{}, map[string]Namespace{}
	for i, s := range c.Subsystems {
		for j, n := range s.Namespaces {
			key := fmt.Sprintf("subsystem.%d.namespace.%d.", i, j)
			n.Path = filepath.Clean(n.Path)
			record := filepath.Clean(cmp.Or(n.RecordPath, n.Path+drive.RecordSuffix))
			if other, taken := images[n.Path]; taken && (!n.ReadOnly || !other.ReadOnly) {
				return c.errorf(key+"path", "two namespaces have the path %s: give each its own, or both read_only = true", n.Path)
			}
			if other, taken := records[record]; taken && other.Path != n.Path {
				return c.errorf(key+"record_path", "the record %s is already that of %s: give each its own record_path", record, other.Path)
			}
			images[n.Path] = n
			records[record] = n
		}
	}
	return nil
}

func (c *Config) subsystem(key string, s Subsystem) (nvmf.Subsystem, error) {
	out := nvmf.Subsystem{NQN: s.NQN, AllowHosts: s.AllowHosts}
	if err := nvme.CheckNQN(s.NQN); err != nil && s.NQN != "" {
		return out, c.errorf(key+".nqn", "%w", err)
	}
	if s.AllowHosts != nil && len(s.AllowHosts) == 0 {
		return out, c.errorf(key+".allow_hosts", "allow_hosts is empty: list who may connect, or leave it out to allow anyone")
	}
	for _, host := range s.AllowHosts {
		if err := nvme.CheckNQN(host); err != nil {
			return out, c.errorf(key+".allow_hosts", "%w", err)
		}
		if strings.Contains(host, ",nqn.") {
			return out, c.errorf(key+".allow_hosts", "%q is several NQNs: give each host on its own", host)
		}
	}
	if len(s.Namespaces) == 0 {
		return out, c.errorf(key, "the subsystem has no [[subsystem.namespace]]")
	}
	takenIDs := map[int]bool{}
	for i, n := range s.Namespaces {
		key := key + ".namespace." + strconv.Itoa(i)
		if n.ID != 0 && takenIDs[n.ID] {
			return out, c.errorf(key+".id", "two namespaces have ID %d", n.ID)
		}
		takenIDs[n.ID] = true
		if field, err := n.check(); err != nil {
			return out, c.errorf(key+"."+field, "%w", err)
		}
		out.Namespaces = append(out.Namespaces, nvmf.Image{
			Path: n.Path, ID: uint32(n.ID), Size: int64(n.Size), ReadOnly: n.ReadOnly, RecordPath: n.RecordPath,
			Format: nvmf.Format{BlockSize: int(n.BlockSize), MetadataSize: int(n.MetadataSize), Protection: uint8(n.Protection)},
		})
	}
	return out, nil
}

// check says which field is wrong, and why.
func (n Namespace) check() (field string, err error) {
	const maxID = 1024
	switch {
	case n.Path == "":
		return "path", errors.New("the namespace needs a path")
	case n.ID < 0 || n.ID > maxID:
		return "id", fmt.Errorf("namespace ID %d isn't from 1 to %d", n.ID, maxID)
	case n.Protection < 0 || n.Protection > 3:
		return "protection", fmt.Errorf("protection type %d isn't 1, 2 or 3", n.Protection)
	}
	format := nvme.Format{BlockSize: cmp.Or(int(n.BlockSize), 512)}
	if err := drive.ValidateFormat(format); err != nil {
		return "block_size", err
	}
	format.MetadataSize = int(n.MetadataSize)
	format.Protection = uint8(n.Protection)
	return "metadata_size", drive.ValidateFormat(format)
}

// ListenAddr returns where to listen: by default, at the device's addresses and the usual port.
func (c *Config) ListenAddr(ctx context.Context, device settings.Device) (netip.AddrPort, error) {
	listen, err := nvme.WithPort(cmp.Or(c.Listen, device.DefaultHost()))
	if err != nil {
		return netip.AddrPort{}, c.errorf("listen", "%w", err)
	}
	addr, err := device.ListenAddr(ctx, listen)
	if err != nil {
		return addr, c.errorf("listen", "%w", err)
	}
	return addr, nil
}
