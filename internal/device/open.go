package device

import (
	cryptorand "crypto/rand"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/allow"
	"github.com/softverbs/softverbs/internal/link/shm"
	"github.com/softverbs/softverbs/internal/link/tcp"
	"github.com/softverbs/softverbs/internal/link/udp"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/pmem"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Config describes a device on this host's network. Every zero field has a default.
type Config struct {
	Caps *verbs.Caps
	// Addrs names the device's addresses, as hostaddr.Select takes them.
	Addrs []string
	// OneOfSeveral says that the process has other devices, so 127.0.0.1 alone is not the default one.
	OneOfSeveral bool
	// Group names the other users who may share them.
	Group   string
	UDPPort uint16
	// Link is "auto", "udp", "shm" or "tcp".
	Link string
	// Allow limits who may talk to the device.
	Allow allow.List
	// PeerTimeout is the least time for which a silent peer is waited for.
	PeerTimeout time.Duration
	// SocketBuffer and NoOffload are those of udp.Config.
	SocketBuffer int
	NoOffload    bool
	// NoFastPath makes Shard.Share refuse.
	NoFastPath bool
	// Explain is told the cause of each error completion and dropped packet, under the lock.
	Explain     func(cause error)
	Storage     mr.Storage
	Instruments []Instrument
	// Shards is how many Open starts, 1 by default. Each gets the Instruments.
	Shards int
}

// Instrument changes a shard's parts before they are assembled, to watch them or to inject faults.
// attach, if not nil, is then given the shard, with the lock held. A link that it wraps must close
// the one beneath.
type Instrument func(*Parts) (attach func(*Shard), err error)

// OpenShard starts a device with one shard.
func OpenShard(config Config) (*Shard, error) {
	config.Shards = 1
	d, err := Open(config)
	if err != nil {
		return nil, err
	}
	return d.First(), nil
}

func (d *Device) openShard(config Config, addresses link.Addresses, port *Port) (*Shard, error) {
	parts := Parts{Port: port, Caps: verbs.Default(), Storage: config.Storage, Counters: new(stats.Counters), Explain: config.Explain, PeerTimeout: config.PeerTimeout}
	if config.Caps != nil {
		parts.Caps = *config.Caps
	}
	if err := parts.Caps.Validate(); err != nil {
		return nil, err
	}
	if parts.Storage == nil {
		parts.Storage = pmem.Files{}
	}
	if len(d.shards) > 0 {
		parts.Sibling = d.First()
	}
	// Keys and first PSNs come from here, and must not be guessed.
	var seed [32]byte
	_, _ = cryptorand.Read(seed[:]) // it never fails
	parts.Rand = rand.New(rand.NewChaCha8(seed))

	opened, err := openLink(config, addresses, parts.Counters)
	if err != nil {
		return nil, err
	}
	parts.Link = opened
	d.network.links = append(d.network.links, opened)
	attachments := make([]func(*Shard), len(config.Instruments))
	for i, instrument := range config.Instruments {
		if attachments[i], err = instrument(&parts); err != nil {
			return nil, errors.Join(err, parts.Link.Close())
		}
	}
	t, err := newProgressThread(parts.Link.Info().FD)
	if err != nil {
		return nil, errors.Join(err, parts.Link.Close())
	}
	parts.Driver = t
	shard := NewShard(parts)
	t.shard = shard
	shard.device = d
	shard.noFastPath = config.NoFastPath
	shard.Lock()
	defer shard.Unlock()
	for _, attach := range attachments {
		if attach != nil {
			attach(shard)
		}
	}
	go t.run()
	return shard, nil
}

// CheckLink refuses what is not a value of Config.Link.
func CheckLink(name string) error {
	if !slices.Contains([]string{"", "auto", "udp", "shm", "tcp"}, name) {
		return errs.Invalid("there is no link %q: use auto, udp, shm or tcp", name)
	}
	return nil
}

func openLink(config Config, addresses link.Addresses, counters *stats.Counters) (link.Base, error) {
	if err := CheckLink(config.Link); err != nil {
		return nil, err
	}
	group, err := unixsock.LookUpGroup(config.Group)
	if err != nil {
		return nil, errs.Invalid("%v", err)
	}
	wire, err := udp.Open(udp.Config{
		Addresses: addresses, Group: group, Port: config.UDPPort, Counters: counters, SocketBuffer: config.SocketBuffer, NoOffload: config.NoOffload,
	})
	if err != nil {
		return nil, err
	}
	switch config.Link {
	case "udp":
		return config.Allow.Filter(wire, counters), nil
	case "tcp":
		return tcp.Over(wire, tcp.Config{Addresses: addresses, Group: group, Allow: config.Allow, Counters: counters})
	}
	shared, err := shm.Over(wire, config.Link == "shm", group, counters)
	switch {
	case err == nil:
		return config.Allow.Filter(shared, counters), nil
	case config.Link == "shm":
		return nil, errors.Join(err, wire.Close())
	}
	return config.Allow.Filter(wire, counters), nil
}
