package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/device/monitor"
	"github.com/softverbs/softverbs/internal/fault/fabric"
)

func init() { commands = append(commands, newStat) }

type statReport struct {
	Devices []monitor.Status `json:"devices"`
}

func newStat() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stat",
		Short: "Show your processes' devices, QPs, rates and errors",
		Example: `  softverbs stat
  softverbs stat --watch
  softverbs stat --fabric /tmp/cluster
  softverbs stat --json`,
		Args: cobra.NoArgs,
	}
	watch := cmd.Flags().Bool("watch", false, "report every second, until interrupted")
	cmd.Flags().String("fabric", "", "show the members of the fabric in `DIR`, wherever they run (default $"+fabric.Variable+")")
	asJSON := jsonFlag(cmd)
	show := func(ctx context.Context, ask func([]monitor.Status) ([]monitor.Status, error)) error {
		all, err := ask(nil)
		for interval := 200 * time.Millisecond; err == nil; interval = time.Second {
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(interval):
			}
			all, err = ask(all)
			if err != nil {
				break
			}
			text := monitor.Format(all)
			if *watch {
				text = time.Now().Format(time.TimeOnly) + "\n" + text + "\n"
			}
			err = report(cmd, *asJSON, statReport{all}, text)
			if !*watch {
				break
			}
		}
		return err
	}
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, _ []string) error {
		if fabricDirectory(cmd) == "" {
			return show(ctx, monitor.Ask)
		}
		return withFabric(cmd, func(f *fabric.Fabric) error { return show(ctx, f.Ask) })
	})
	return cmd
}
