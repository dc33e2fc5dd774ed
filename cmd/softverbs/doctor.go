package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/cli/doctor"
	"github.com/softverbs/softverbs/internal/device/settings"
)

func init() { commands = append(commands, newDoctor) }

func newDoctor() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [flags] [PEER]",
		Short: "Check this machine, and say how to mend each fault",
		Long: `Doctor checks the UDP port, socket buffers, MTU, kernel and C library, and looks for RDMA devices
that would clash. Given a host on which a device is open, it also checks that packets pass both ways.
It changes nothing. The exit status is 1 if it finds a fault, and 0 if it has only warnings.`,
		Example: "  softverbs doctor\n  softverbs doctor --addr eth0 192.0.2.2",
		Args:    cobra.MaximumNArgs(1),
	}
	device := settingFlags(cmd, func(s settings.Setting) bool { return !s.Traffic })
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		peer := ""
		if len(args) > 0 {
			peer = args[0]
		}
		findings, err := doctor.Examine(cmd.Context(), *device, peer)
		if err != nil {
			return err
		}
		var rows [][]string
		for _, finding := range findings {
			rows = append(rows, []string{string(finding.Status), finding.Check, finding.Found})
			if finding.Fix != "" {
				rows = append(rows, []string{"", "", "Fix: " + finding.Fix})
			}
		}
		if err := report(cmd, *asJSON, findings, table(rows)); err != nil {
			return err
		}
		if slices.ContainsFunc(findings, func(finding doctor.Finding) bool { return finding.Status == doctor.Fault }) {
			return exitStatus(1)
		}
		return nil
	}
	return cmd
}
