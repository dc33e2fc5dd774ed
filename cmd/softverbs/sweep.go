package main

import (
	"context"
	"os/exec"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/cli/checkrun"
	"github.com/softverbs/softverbs/internal/device/settings"
)

// runSweep is `softverbs check --sweep`.
func runSweep(cmd *cobra.Command, sweep checkrun.Sweep, device settings.Device, args []string) error {
	with := func(faults string) settings.Device {
		failing := device
		failing.Faults = strings.TrimPrefix(device.Faults+","+faults, ",")
		return failing
	}
	sweep.Program = func(faults string) (*exec.Cmd, error) { return checkedProgram(with(faults), args) }
	sweep.Repeat = func(faults string) string {
		failing, words := with(faults), []string{"softverbs", "check"}
		for _, s := range failing.Settings() {
			switch {
			case *s.Value == "":
			case s.Switch:
				words = append(words, "--"+s.Flag+"="+*s.Value)
			default:
				words = append(words, "--"+s.Flag, *s.Value)
			}
		}
		return shellLine(append(append(words, "--"), args...))
	}
	return interruptible(func(ctx context.Context, _ *cobra.Command, _ []string) error {
		status, err := sweep.Run(ctx)
		if err == nil && status != 0 {
			return exitStatus(status)
		}
		return err
	})(cmd, args)
}

var needsNoQuotes = regexp.MustCompile(`^[\w@%+=:,./-]+$`).MatchString

// shellLine returns words as they would be typed.
func shellLine(words []string) string {
	for i, word := range words {
		if !needsNoQuotes(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
