package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/device/monitor"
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
  softverbs stat --json`,
		Args: cobra.NoArgs,
	}
	watch := cmd.Flags().Bool("watch", false, "report every second, until interrupted")
	asJSON := jsonFlag(cmd)
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, _ []string) error {
		all, err := monitor.Ask(nil)
		for interval := 200 * time.Millisecond; err == nil; interval = time.Second {
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(interval):
			}
			all, err = monitor.Ask(all)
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
	})
	return cmd
}
