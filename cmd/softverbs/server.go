package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/cli/child"
	"github.com/softverbs/softverbs/internal/cli/scratch"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/rdma"
)

// announce is a server's first line, from which a parent process learns its address.
func announce(cmd *cobra.Command, asJSON bool, what string, listener *rdma.Listener) error {
	address := listener.Addr().String()
	return report(cmd, asJSON, child.Announcement{Address: address}, fmt.Sprintf("serving %s at %s", what, address))
}

func startLogServer(ctx context.Context, device *settings.Device, path string, size int64) (*child.Server, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return startServer(ctx, device, "log", "serve", path, "--size", strconv.FormatInt(size, 10))
}

// startServer runs one of the serve commands in a child process, on a free port of a device
// with the same settings.
func startServer(ctx context.Context, device *settings.Device, args ...string) (*child.Server, error) {
	if _, err := device.Config(); err != nil {
		return nil, err
	}
	return child.Start(ctx, device.Environ(), append(args, "--json", "--listen", net.JoinHostPort(device.DefaultHost(), "0"))...)
}

// checkDir refuses at the start a --dir that a server would otherwise trip over later.
func checkDir(dir string) error {
	if dir == "" {
		return nil
	}
	made, err := scratch.Dir(dir, 0)
	if err != nil {
		return err
	}
	return os.Remove(made)
}

// serveScratch runs a server whose files are temporary ones in dir.
func serveScratch(ctx context.Context, cmd *cobra.Command, device *settings.Device, listen, dir string, asJSON bool, what string,
	serve func(context.Context, *rdma.Listener, string) error,
) error {
	if err := checkDir(dir); err != nil {
		return err
	}
	listener, err := openServer(ctx, device, listen)
	if err != nil {
		return err
	}
	defer listener.Device().Close()
	if err := announce(cmd, asJSON, what, listener); err != nil {
		return err
	}
	return serve(ctx, listener, dir)
}
