package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/cli/bench"
	"github.com/softverbs/softverbs/internal/cli/scratch"
	"github.com/softverbs/softverbs/internal/device/config"
)

func init() { commands = append(commands, newBench) }

func newBench() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure bandwidth and latency",
		Long: `Measure one operation against a peer process, and check the data that moved.

Without an address, bench starts its own peer, with the same device flags. Write and send latency
are half a round trip, as in perftest. Otherwise p50 and p99 run from a Post to its completion.`,
		Example: `  softverbs bench write --size 1MiB --link udp
  softverbs bench send --latency --json
  softverbs bench write --size 8 --batch 32
  softverbs bench serve --listen 192.0.2.1:7472    # and on another host:
  softverbs bench read 192.0.2.1:7472`,
	}
	cmd.AddCommand(
		newBenchOf(bench.Write, "Measure WRITE", 64<<10),
		newBenchOf(bench.Read, "Measure READ", 64<<10),
		newBenchOf(bench.Send, "Measure SEND", 64<<10),
		newBenchOf(bench.Atomic, "Measure fetch-and-add", 8),
		newBenchOf(bench.Flush, "Measure a WRITE and its persistent FLUSH", 4<<10),
		newBenchAppend(), newBenchServe())
	return cmd
}

const dirUsage = "`DIRECTORY` on a disk for temporary files (default: the first usual one with room)"

func newBenchOf(op bench.Op, short string, size config.Size) *cobra.Command {
	cmd := &cobra.Command{
		Use: op.String() + " [ADDR]", Short: short, Args: cobra.MaximumNArgs(1),
		Example: "  softverbs bench " + op.String() + " --duration 5s\n  softverbs bench " + op.String() + " --latency --json",
	}
	spec := bench.Spec{Op: op}
	flags := cmd.Flags()
	dir := ""
	if op != bench.Atomic {
		flags.Var(&size, "size", "`SIZE` of each operation; with --latency the default is 8 B")
	}
	flags.BoolVar(&spec.Latency, "latency", false, "run one operation at a time")
	flags.DurationVar(&spec.Duration, "duration", 2*time.Second, "how long to measure")
	flags.IntVar(&spec.Depth, "depth", 0, "operations outstanding on each QP (default: by size, up to 128)")
	flags.IntVar(&spec.Batch, "batch", 1, "operations in each Post, of which the last is signalled")
	flags.IntVar(&spec.QPs, "qps", 1, "active QPs, which share one CQ")
	if op == bench.Flush {
		flags.StringVar(&dir, "dir", "", dirUsage)
	}
	device := deviceFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, args []string) error {
		spec.Size = int(size)
		if spec.Latency && !flags.Changed("size") {
			spec.Size = 8
		}
		if spec.QPs == 0 || spec.Batch == 0 {
			return errors.New("--qps and --batch must be at least 1")
		}
		if err := spec.Complete(); err != nil {
			return err
		}
		if len(args) == 0 {
			peer, err := startServer(ctx, device, "bench", "serve", "--dir", dir)
			if err != nil {
				return err
			}
			defer peer.Stop()
			args = []string{peer.Address}
		} else if dir != "" {
			return errors.New("the peer holds the file: give --dir to 'softverbs bench serve'")
		}
		d, err := openClient(ctx, device, args[0])
		if err != nil {
			return err
		}
		defer d.Close()
		result, err := bench.Run(ctx, d, args[0], spec)
		if err != nil {
			return err
		}
		return report(cmd, *asJSON, result, result.String())
	})
	return cmd
}

func newBenchAppend() *cobra.Command {
	cmd := &cobra.Command{
		Use: "append", Short: "Measure durable log appends, beside a local write and fdatasync done twice", Args: cobra.NoArgs,
		Example: "  softverbs bench append --size 4k --dir /mnt/ssd",
	}
	spec := bench.Spec{Op: bench.Append, Latency: true}
	size := config.Size(4 << 10)
	cmd.Flags().Var(&size, "size", "`SIZE` of each record")
	cmd.Flags().DurationVar(&spec.Duration, "duration", 2*time.Second, "how long to append, up to 512 MiB")
	parent := cmd.Flags().String("dir", "", dirUsage)
	device := deviceFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, _ []string) error {
		spec.Size = int(size)
		if err := spec.Complete(); err != nil {
			return err
		}
		dir, err := scratch.Dir(*parent, 2*spec.LogSize())
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		server, err := startLogServer(ctx, device, filepath.Join(dir, "log"), spec.LogSize())
		if err != nil {
			return err
		}
		defer server.Stop()
		d, err := openClient(ctx, device, server.Address)
		if err != nil {
			return err
		}
		defer d.Close()
		result, err := bench.RunAppend(ctx, d, server.Address, dir, spec)
		if err != nil {
			return err
		}
		return report(cmd, *asJSON, result, result.String())
	})
	return cmd
}

func newBenchServe() *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve", Short: "Be the peer of other hosts' benchmarks", Args: cobra.NoArgs,
		Example: "  softverbs bench serve --listen 192.0.2.1:7472",
	}
	listen := listenFlag(cmd, "7472")
	dir := cmd.Flags().String("dir", "", dirUsage)
	device := deviceFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, _ []string) error {
		return serveScratch(ctx, cmd, device, listen(device), *dir, *asJSON, "benchmarks", bench.Serve)
	})
	return cmd
}
