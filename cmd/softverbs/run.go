package main

import (
	"errors"
	"io/fs"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/preload/launch"
)

func init() { commands = append(commands, newRun, newReaper) }

func newRun() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARGUMENT...]",
		Short: "Run an unmodified libibverbs or librdmacm program",
		Long: `Run gives a program and its children an RDMA device, softverbs0. The program takes this
command's place, so signals and the exit status are its own.`,
		Example: `  softverbs run -- ibv_devinfo
  softverbs run --profile cx7 -- ./my-tests
  softverbs run --addr 192.0.2.1 -- rping -s`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name a program, as in: softverbs run -- ibv_devinfo")
			}
			return nil
		},
	}
	cmd.Flags().SetInterspersed(false)
	device := programFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		variables, err := preloadEnvironment(*device)
		if err != nil {
			return err
		}
		path, err := launch.Find(args[0])
		if err == nil {
			err = launch.CheckLibc(path)
		}
		if err == nil {
			if err := launch.Unreachable(path); err != nil {
				cmd.PrintErrln("softverbs:", err)
			}
			if reaper, err := launch.StartReaper(device.Fabric); err == nil {
				variables = append(variables, reaper)
			} else {
				cmd.PrintErrln("softverbs: if the program is killed, its peers won't be told:", err)
			}
			err = launch.Exec(path, args, variables)
		}
		cmd.PrintErrln("softverbs:", err)
		// These exit statuses are the ones that a shell gives.
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return exitStatus(127)
		}
		return exitStatus(126)
	}
	return cmd
}

func preloadEnvironment(device settings.Device) ([]string, error) {
	// On such a machine, every shell and tool that the program starts would fail to load.
	if err := launch.CheckLibc(launch.Shell); err != nil {
		return nil, err
	}
	libraries, err := launch.FindLibraries()
	if err != nil {
		return nil, err
	}
	return launch.Environment(device, libraries)
}

func newReaper() *cobra.Command {
	return &cobra.Command{
		Use: launch.ReaperCommand, Hidden: true, Args: cobra.RangeArgs(1, 2),
		RunE: func(_ *cobra.Command, args []string) error { return launch.Reaper(args) },
	}
}
