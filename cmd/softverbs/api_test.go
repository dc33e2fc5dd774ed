package main

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/softverbs/softverbs/test/api"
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
