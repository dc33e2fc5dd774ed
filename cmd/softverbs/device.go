package main

import (
	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/settings"
)

// deviceFlags gives a command the flags that describe its device. They default to the environment.
func deviceFlags(cmd *cobra.Command) *settings.Device {
	device := settings.FromEnvironment()
	for _, s := range device.Settings() {
		cmd.Flags().StringVar(s.Value, s.Flag, *s.Value, s.Usage)
		if s.Switch {
			cmd.Flags().Lookup(s.Flag).NoOptDefVal = "true"
		}
	}
	return &device
}
