package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/cli/probe"
)

func init() { commands = append(commands, newProbe) }

func newProbe() *cobra.Command {
	cmd := &cobra.Command{
		Use: "probe {ADDR | --listen ADDR}", Short: "Find out by trying which operations a responder executes", Args: cobra.MaximumNArgs(1),
		Long: `Try each operation on a connection of its own, and check the bytes. The responder runs
'softverbs probe --listen', or on a host with an RDMA card the C program in examples/probe.`,
		Example: "  softverbs probe --listen 127.0.0.1:7473 --profile cx7 &\n  softverbs probe 127.0.0.1:7473",
	}
	listen := cmd.Flags().String("listen", "", "be the responder, at `HOST:PORT`")
	dir := cmd.Flags().String("dir", "", dirUsage)
	device := deviceFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, args []string) error {
		if (*listen == "") == (len(args) == 0) {
			return errors.New("type either 'softverbs probe HOST:PORT' or 'softverbs probe --listen HOST:PORT'")
		}
		if *listen != "" {
			return serveScratch(ctx, cmd, device, *listen, *dir, *asJSON, "probes", probe.Serve)
		}
		if *dir != "" {
			return errors.New("the responder holds the file: give --dir to 'softverbs probe --listen'")
		}
		d, err := openClient(ctx, device, args[0])
		if err != nil {
			return err
		}
		defer d.Close()
		results, err := probe.Run(ctx, d, args[0])
		if err != nil {
			return err
		}
		rows := [][]string{{"OPERATION", "RESULT", "DETAIL"}}
		for _, r := range results {
			rows = append(rows, []string{r.Operation, string(r.Verdict), r.Detail})
		}
		if err := report(cmd, *asJSON, results, table(rows)); err != nil {
			return err
		}
		if i := slices.IndexFunc(results, func(r probe.Result) bool { return r.Verdict == probe.Failed }); i >= 0 {
			return fmt.Errorf("%s was neither executed rightly nor refused", results[i].Operation)
		}
		return nil
	})
	return cmd
}
