package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/cli/nvmftool"
	"github.com/softverbs/softverbs/internal/device/config"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/nvmf"
	"github.com/softverbs/softverbs/rdma"
)

// nvmfClient is what the commands that talk to a target have in common.
type nvmfClient struct {
	settings  *settings.Device
	options   nvmf.HostOptions
	namespace uint32
}

func newNVMfClient(cmd *cobra.Command) *nvmfClient {
	c := &nvmfClient{settings: deviceFlags(cmd), options: nvmf.HostOptions{Queues: 1}}
	cmd.Flags().StringVar(&c.options.HostNQN, "host-nqn", "", "this host's `NQN` (default: that in /etc/nvme/hostnqn, or one made from the machine's name)")
	cmd.Flags().DurationVar(&c.options.Timeout, "timeout", 30*time.Second, "how long the target may be silent")
	return c
}

func (c *nvmfClient) subsystemFlag(cmd *cobra.Command) *nvmfClient {
	cmd.Flags().StringVar(&c.options.NQN, "nqn", "", "the subsystem's `NQN`, if the target has several")
	return c
}

func (c *nvmfClient) namespaceFlags(cmd *cobra.Command) *nvmfClient {
	cmd.Flags().Uint32Var(&c.namespace, "namespace", 0, "the namespace's `ID` (default: the first)")
	cmd.Flags().DurationVar(&c.options.Reconnect, "reconnect", time.Minute, "how long to keep trying after the connection is lost; 0 gives up at once")
	return c.subsystemFlag(cmd)
}

func (c *nvmfClient) withDevice(ctx context.Context, address string, use func(*rdma.Device) error) error {
	// Package nvmf would take 0 for its default.
	if c.options.Timeout == 0 {
		return errors.New("--timeout can't be 0: type a time such as 5s or 1h")
	}
	address, err := nvme.WithPort(address)
	if err != nil {
		return err
	}
	device, err := openClient(ctx, c.settings, address)
	if err != nil {
		return err
	}
	err = use(device)
	return errors.Join(err, device.Close())
}

func (c *nvmfClient) withHost(ctx context.Context, address string, use func(*nvmf.Host) error) error {
	if c.options.Reconnect == 0 {
		c.options.Reconnect = -1
	}
	return c.withDevice(ctx, address, func(device *rdma.Device) error {
		host, err := nvmf.Connect(ctx, device, address, c.options)
		if err != nil {
			return err
		}
		defer context.AfterFunc(ctx, func() { _ = host.Close() })()
		err = use(host)
		return errors.Join(err, host.Close())
	})
}

func (c *nvmfClient) withNamespace(ctx context.Context, address string, use func(*nvmf.Host, *nvmf.Namespace) error) error {
	return c.withHost(ctx, address, func(host *nvmf.Host) error {
		namespace, err := host.Namespace(c.namespace)
		if err != nil {
			return err
		}
		return use(host, namespace)
	})
}

func nvmfDiscoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "discover ADDR", Short: "List a target's subsystems", Args: cobra.ExactArgs(1),
		Example: "  softverbs nvmf discover 127.0.0.1:4420",
	}
	client := newNVMfClient(cmd)
	asJSON := jsonFlag(cmd)
	type entry struct {
		NQN     string `json:"nqn"`
		Address string `json:"address"`
	}
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, args []string) error {
		return client.withDevice(ctx, args[0], func(device *rdma.Device) error {
			found, err := nvmf.Discover(ctx, device, args[0], client.options)
			if err != nil {
				return err
			}
			entries, lines := []entry{}, []string{}
			for _, e := range found {
				entries = append(entries, entry(e))
				lines = append(lines, e.Address+"  "+e.NQN)
			}
			return report(cmd, *asJSON, entries, cmp.Or(strings.Join(lines, "\n"), "the target offers this host no subsystem"))
		})
	})
	return cmd
}

func nvmfReadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "read ADDR", Short: "Copy a namespace's data to standard output", Args: cobra.ExactArgs(1),
		Example: `  softverbs nvmf read 127.0.0.1 > copy.img
  softverbs nvmf read 127.0.0.1 --offset 1M --length 512 | od -c`,
	}
	client := newNVMfClient(cmd).namespaceFlags(cmd)
	var offset, length config.Size
	cmd.Flags().Var(&offset, "offset", "start at this `BYTE`")
	cmd.Flags().Var(&length, "length", "read this many `BYTES` (default: up to the end)")
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, args []string) error {
		count := int64(length)
		if !cmd.Flags().Changed("length") {
			if _, err := unix.IoctlGetTermios(unix.Stdout, unix.TCGETS); err == nil {
				return errors.New("this would write the whole namespace to the terminal: redirect it, or give --length")
			}
			count = nvmftool.ToEnd
		}
		return client.withNamespace(ctx, args[0], func(_ *nvmf.Host, namespace *nvmf.Namespace) error {
			return nvmftool.CopyOut(ctx, cmd.OutOrStdout(), namespace, int64(offset), count)
		})
	})
	return cmd
}

func nvmfWriteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "write ADDR FILE", Short: "Copy a file, or - for standard input, to a namespace, and flush", Args: cobra.ExactArgs(2),
		Example: `  softverbs nvmf write 127.0.0.1 boot.img
  echo hello | softverbs nvmf write 127.0.0.1 - --offset 1M`,
	}
	client := newNVMfClient(cmd).namespaceFlags(cmd)
	var offset config.Size
	cmd.Flags().Var(&offset, "offset", "start at this `BYTE`")
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, args []string) (err error) {
		file := os.Stdin
		if args[1] != "-" {
			file, err = os.Open(args[1])
			if err != nil {
				return err
			}
			defer file.Close()
		}
		return client.withNamespace(ctx, args[0], func(_ *nvmf.Host, namespace *nvmf.Namespace) error {
			written, err := nvmftool.CopyIn(ctx, namespace, file, int64(offset))
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "wrote and flushed %s at offset %d\n", config.FormatSize(written), int64(offset))
			}
			return err
		})
	})
	return cmd
}

func nvmfPerfCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "perf ADDR", Short: "Measure a namespace's reads, or its writes", Args: cobra.ExactArgs(1),
		Example: `  softverbs nvmf perf 127.0.0.1
  softverbs nvmf perf 127.0.0.1 --size 4k --random --depth 32 --json`,
	}
	client := newNVMfClient(cmd).namespaceFlags(cmd)
	flags := cmd.Flags()
	var load nvmftool.Load
	size := config.Size(128 << 10)
	flags.Var(&size, "size", "`BYTES` in each command")
	flags.IntVar(&load.Depth, "depth", 32, "`COUNT` of commands in flight")
	flags.BoolVar(&load.Random, "random", false, "choose blocks at random, not in order")
	flags.BoolVar(&load.Write, "write", false, "write, not read; this destroys the namespace's data")
	flags.DurationVar(&load.Duration, "duration", 3*time.Second, "how long to run")
	asJSON := jsonFlag(cmd)
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, args []string) error {
		if load.Depth < 1 {
			return fmt.Errorf("--depth can't be %d: type a count from 1, such as 32", load.Depth)
		}
		load.Size = int64(size)
		client.options.QueueDepth = load.Depth
		return client.withNamespace(ctx, args[0], func(host *nvmf.Host, namespace *nvmf.Namespace) error {
			r, err := nvmftool.Measure(ctx, host, namespace, load)
			if err != nil {
				return err
			}
			order := "sequential"
			if r.Random {
				order = "random"
			}
			return report(cmd, *asJSON, r, fmt.Sprintf("%s %s of %v at depth %d: %s IOPS, %s/s, mean latency %.1f µs",
				order, r.Operation, size, r.Depth, humanize.Comma(int64(r.IOPS)), humanize.IBytes(uint64(r.IOPS*float64(r.Size))), r.MeanLatency))
		})
	})
	return cmd
}
