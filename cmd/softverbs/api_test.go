package main

import (
	"fmt"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/softverbs/softverbs/internal/cli/doctor"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/test/api"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func TestCommandsAndFlagsAreHeld(t *testing.T) {
	var (
		found []string
		walk  func(*cobra.Command)
	)
	walk = func(cmd *cobra.Command) {
		found = append(found, cmd.CommandPath())
		cmd.Flags().VisitAll(func(f *pflag.Flag) { found = append(found, cmd.CommandPath()+" --"+f.Name) })
		for _, sub := range cmd.Commands() {
			if !sub.Hidden {
				walk(sub)
			}
		}
	}
	walk(newRoot())
	api.Hold(t, "../../test/api/commands.txt", found)
}

func TestDoctorsChecksAndStatusesAreHeld(t *testing.T) {
	found := []string{"status " + string(doctor.OK), "status " + string(doctor.Warning), "status " + string(doctor.Fault)}
	device := settings.Device{UDPPort: fmt.Sprint(local.UDPPort(t))}
	for _, finding := range must.Get(doctor.Examine(t.Context(), device, "localhost")) {
		found = append(found, "check "+finding.Check)
	}
	api.Hold(t, "../../test/api/doctor.txt", found)
}
