package main

import (
	"errors"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/cli/checkrun"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/preload/launch"
)

func init() { commands = append(commands, newCheck) }

func newCheck() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [flags] -- PROGRAM [ARGUMENT...]",
		Short: "Run a program on a harsh device, and report its RDMA mistakes",
		Long: `Check runs an unmodified program and its children on a device that is as harsh as the rules
allow, and reports each mistake once. It exits with status 66 if any process had an error, and
otherwise as the program does. Build the program with -g to get files and lines.

With --sweep it runs the program again and again, failing each of its calls in turn, and lists the
runs that crash, hang or misuse an object.`,
		Example: `  softverbs check -- ./my-tests
  softverbs check --profile cx7 --sarif rdma.sarif -- make test
  softverbs check --sweep -- ./my-tests`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name a program, as in: softverbs check -- ./my-tests")
			}
			return nil
		},
	}
	cmd.Flags().SetInterspersed(false)
	device := programFlags(cmd)
	sarif := cmd.Flags().String("sarif", "", "also write the findings to `FILE` as SARIF, for annotations in CI")
	suppressions := cmd.Flags().StringArray("suppressions", nil, "leave out the findings that `FILE` lists, one KIND:PATTERN a line; may be repeated")
	sweep := cmd.Flags().Bool("sweep", false, "fail each call site in turn, in a run of its own")
	timeout := cmd.Flags().Duration("timeout", 0, "count a run of a sweep as hung after `TIME` (default 5 times the first run, and at least 15s)")
	cmd.MarkFlagsMutuallyExclusive("sweep", "sarif")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options := checkrun.Options{Out: cmd.ErrOrStderr(), SARIF: *sarif, Version: cmd.Root().Version}
		for _, path := range *suppressions {
			more, err := checkrun.ReadSuppressions(path)
			if err != nil {
				return err
			}
			options.Suppressions = append(options.Suppressions, more...)
		}
		switch {
		case *timeout < 0 || *timeout > 0 && !*sweep:
			return errors.New("--timeout needs --sweep, and a time above 0")
		case *sweep:
			return runSweep(cmd, checkrun.Sweep{Options: options, Timeout: *timeout}, *device, args)
		}
		program, err := checkedProgram(*device, args)
		if err != nil {
			return err
		}
		status, err := checkrun.Run(program, options)
		if err == nil && status != 0 {
			return exitStatus(status)
		}
		return err
	}
	return cmd
}

// checkedProgram starts the program through the run command, which knows how.
func checkedProgram(device settings.Device, args []string) (*exec.Cmd, error) {
	if _, err := device.Config(); err != nil {
		return nil, err
	}
	if _, err := launch.FindLibraries(); err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	program := exec.Command(self, append([]string{"run", "--"}, args...)...)
	program.Env = append(os.Environ(), device.Environ()...)
	program.Stdin = os.Stdin
	program.Stdout = os.Stdout
	program.Stderr = os.Stderr
	return program, nil
}
