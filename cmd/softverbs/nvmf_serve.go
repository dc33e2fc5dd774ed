package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/softverbs/softverbs/internal/cli/nvmftool"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/nvmf"
)

func nvmfServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve FILE",
		Short: "Export a file or a block device as an NVMe drive",
		Long: `Export a file or a block device as an NVMe drive, until interrupted. Anyone who can reach
the address can connect: NVMe over RDMA has no authentication.`,
		Example: `  softverbs nvmf serve disk.img --size 1G
  softverbs nvmf serve disk.img --listen 192.0.2.1:4420 --read-only
  softverbs nvmf serve pi.img --size 64M --block-size 4096 --metadata-size 8 --protection 1
  softverbs nvmf serve --config target.toml --metrics 127.0.0.1:9420`,
		Args: cobra.MaximumNArgs(1),
	}
	var (
		typed     nvmftool.Config
		subsystem nvmftool.Subsystem
		namespace nvmftool.Namespace
		forFile   = pflag.NewFlagSet("", pflag.ContinueOnError)
		flags     = cmd.Flags()
	)
	forFile.Var(&namespace.Size, "size", "the `SIZE` of a new file's data")
	forFile.Var(&namespace.BlockSize, "block-size", "`BYTES` of data in a block: 512 or 4096 (default 512, or as the file was made)")
	forFile.Var(&namespace.MetadataSize, "metadata-size", "`BYTES` of metadata after each block's data")
	forFile.IntVar(&namespace.Protection, "protection", 0, "protection information of `TYPE` 1, 2 or 3, in the metadata's last 8 bytes")
	forFile.BoolVar(&namespace.ReadOnly, "read-only", false, "refuse writes")
	forFile.StringVar(&namespace.RecordPath, "record-path", "", "keep the identity and block format in this `FILE` (default: beside the file)")
	forFile.StringVar(&subsystem.NQN, "nqn", "", "the subsystem's `NQN` (default: made from the file's UUID)")
	forFile.StringArrayVar(&subsystem.AllowHosts, "allow-host", nil, "let only the host with this `NQN` connect; may be repeated")
	flags.AddFlagSet(forFile)
	flags.StringVar(&typed.Listen, "listen", "", "the `ADDRESS` that hosts connect to (default 127.0.0.1:4420)")
	flags.StringVar(&typed.Metrics, "metrics", "", "serve Prometheus metrics at http://`ADDRESS`/metrics")
	flags.BoolVar(&typed.NoOffload, "no-offload", false, "serve every command in software")
	flags.StringVar(&typed.DriveTimeout, "drive-timeout", "", "the `TIME` that an offloaded command may take (default 30s)")
	path := flags.String("config", "", "read subsystems and namespaces from a TOML `FILE`")
	device := deviceFlags(cmd)

	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, args []string) (err error) {
		if (len(args) == 1) == (*path != "") {
			return errors.New("give either a file or --config: type 'softverbs nvmf serve FILE --size 1G'")
		}
		if *path == "" {
			if filepath.Ext(args[0]) == ".toml" {
				return fmt.Errorf("%s would be served as a disk: type 'softverbs nvmf serve --config %[1]s'", args[0])
			}
			namespace.Path = args[0]
			subsystem.Namespaces = []nvmftool.Namespace{namespace}
			typed.Subsystems = []nvmftool.Subsystem{subsystem}
			return nvmfServe(ctx, cmd, typed, device)
		}
		forFile.VisitAll(func(f *pflag.Flag) {
			if f.Changed {
				err = fmt.Errorf("--%s can't go with --config: set it in %s", f.Name, *path)
			}
		})
		if err != nil {
			return err
		}
		loaded, err := nvmftool.LoadConfig(*path)
		if err != nil {
			return err
		}
		if flags.Changed("listen") {
			loaded.Listen = typed.Listen
		}
		if flags.Changed("metrics") {
			loaded.Metrics = typed.Metrics
		}
		if flags.Changed("no-offload") {
			loaded.NoOffload = typed.NoOffload
		}
		if flags.Changed("drive-timeout") {
			loaded.DriveTimeout = typed.DriveTimeout
		}
		return nvmfServe(ctx, cmd, loaded, device)
	})
	return cmd
}

func nvmfServe(ctx context.Context, cmd *cobra.Command, config nvmftool.Config, settings *settings.Device) error {
	options, err := config.Options()
	if err != nil {
		return err
	}
	if settings.CutsPower() {
		nvmftool.AddVolatileCaches(&options)
	}
	listen, err := config.ListenAddr(ctx, *settings)
	if err != nil {
		return err
	}
	var metrics net.Listener
	if config.Metrics != "" {
		metrics, err = nvmftool.ListenForMetrics(config.Metrics)
		if err != nil {
			return err
		}
		defer metrics.Close()
	}
	device, err := openServerDevice(settings, listen.Addr())
	if err != nil {
		return err
	}
	options.Port = listen.Port()
	options.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	target, err := nvmf.NewTarget(device, options)
	if err != nil {
		return errors.Join(err, device.Close())
	}
	out := cmd.OutOrStdout()
	if metrics != nil {
		go nvmftool.ServeMetrics(metrics, device, target)
		fmt.Fprintf(out, "Metrics are at http://%v/metrics\n", metrics.Addr())
	}
	printServing(out, target)
	<-ctx.Done()
	err = errors.Join(target.Close(), device.Close())
	counts := device.Counters()
	fmt.Fprintf(out, "Stopped. Offloaded %d reads, %d writes and %d flushes.\n", counts["offloaded_reads"], counts["offloaded_writes"], counts["offloaded_flushes"])
	// If this error were returned, it would be taken for the interrupt.
	if err != nil {
		cmd.PrintErrln("softverbs:", err)
		return exitStatus(1)
	}
	return nil
}

func printServing(out io.Writer, target *nvmf.Target) {
	all := target.Stats()
	at := target.Addr()
	for _, s := range all {
		mode := "in software"
		if s.Offloaded {
			mode = "offloaded"
		}
		fmt.Fprintf(out, "Serving %s at %v, %s\n", s.NQN, at, mode)
		for _, n := range s.Namespaces {
			fmt.Fprintf(out, "  %s\n", describeNamespace(n.NamespaceInfo))
		}
	}
	fmt.Fprintln(out, "Connect from Linux with:")
	for _, s := range all {
		fmt.Fprintf(out, "  nvme connect -t rdma -a %v -s %d -n %s\n", at.Addr(), at.Port(), s.NQN)
	}
	if at.Addr().IsLoopback() {
		fmt.Fprintln(out, "Only softverbs on this machine can reach a loopback address. For other hosts, use --listen.")
	}
}
