// Command softverbs is RDMA for any Linux machine, with no card, kernel module or root.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

// commands holds the top-level commands; each file adds its own.
var commands []func() *cobra.Command

// exitStatus is an error that sets the exit status and prints nothing.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "softverbs",
		Short:         "RDMA for any Linux machine, with no card, kernel module or root",
		Example:       "  softverbs demo\n  softverbs bench write --size 1MiB\n  softverbs run -- ibv_devinfo",
		Version:       thisBuild().String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	for _, command := range commands {
		root.AddCommand(command())
	}
	root.SetVersionTemplate("{{.Version}}\n")
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	explainMistakes(root)
	return root
}

func main() {
	err := newRoot().Execute()
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "softverbs:", strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n", "; "))
		os.Exit(1)
	}
}
