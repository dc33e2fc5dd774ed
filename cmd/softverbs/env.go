package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/preload/launch"
)

func init() { commands = append(commands, newEnv) }

func newEnv() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "env [flags]",
		Short: "Print the variables that give programs a device",
		Long:  "Env prints the settings that 'softverbs run' makes, for a shell, a CI job or a launcher.",
		Example: `  eval "$(softverbs env --profile cx7)"
  softverbs env --plain >>"$GITHUB_ENV"`,
		Args: cobra.NoArgs,
	}
	device := programFlags(cmd)
	plain := cmd.Flags().Bool("plain", false, "print NAME=value, with no quoting and no 'export'")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		variables, err := preloadEnvironment(*device)
		if err != nil {
			return err
		}
		for _, line := range variables {
			if !*plain {
				line = launch.Export(line)
			}
			if _, err := fmt.Fprintln(cmd.OutOrStdout(), line); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}
