package main

import (
	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/fault"
)

func init() { commands = append(commands, newFaultsTopic) }

func newFaultsTopic() *cobra.Command {
	return &cobra.Command{Use: "faults", Short: "What --faults can inject", Long: fault.FaultsHelp()}
}
