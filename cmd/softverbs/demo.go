package main

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/cli/child"
	"github.com/softverbs/softverbs/internal/cli/demo"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/rdma"
)

func init() { commands = append(commands, newDemo) }

func newDemo() *cobra.Command {
	cmd := &cobra.Command{
		Use: "demo [FILE]", Short: "Store a file durably in another process, kill that, and check the disk", Args: cobra.MaximumNArgs(1),
		Long: `Start a log server, append FILE (by default this program) over RoCEv2, kill the server with SIGKILL,
and compare the log on disk with FILE. It needs no set-up and leaves nothing behind.`,
		Example: "  softverbs demo\n  softverbs demo big.tar --dir /mnt/ssd",
	}
	dir := cmd.Flags().String("dir", "", dirUsage)
	device := deviceFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, args []string) (err error) {
		run := demo.Demo{
			Dir: *dir, Progress: cmd.ErrOrStderr(),
			Serve: func(path string, size int64) (*child.Server, error) { return startLogServer(ctx, device, path, size) },
			Done:  func(step demo.Step) { _ = report(cmd, *asJSON, step, step.String()) },
		}
		if len(args) == 1 {
			run.File = args[0]
		} else if run.File, err = os.Executable(); err != nil {
			return err
		}
		signal.Ignore(syscall.SIGPIPE) // A closed pipe must not skip the cleaning up.
		run.Device, err = openDemoDevice(device)
		if err != nil {
			return err
		}
		defer run.Device.Close()
		return run.Run(ctx)
	})
	return cmd
}

// openDemoDevice takes another UDP port if the usual one is held, since both ends are ours.
func openDemoDevice(device *settings.Device) (*rdma.Device, error) {
	device.Link = cmp.Or(device.Link, string(rdma.LinkUDP))
	d, err := openDevice(device, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	if device.UDPPort != "" || !errors.Is(err, syscall.EADDRINUSE) {
		return d, err
	}
	addr, _ := netip.ParseAddr(device.Addr) // Opening the device has checked the address.
	port, err := demo.FreeUDPPort(addr)
	if err != nil {
		return nil, err
	}
	device.UDPPort = strconv.Itoa(int(port))
	return openDevice(device, addr)
}
