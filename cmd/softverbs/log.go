package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/cli/durablelog"
	"github.com/softverbs/softverbs/internal/cli/progress"
	"github.com/softverbs/softverbs/internal/device/config"
)

func init() { commands = append(commands, newLog) }

func newLog() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "log",
		Short: "Serve, append to and read a durable log",
		Example: `  softverbs log serve /var/tmp/my.log --size 1GiB --listen 127.0.0.1:7471 &
  echo hello | softverbs log append 127.0.0.1:7471 -
  softverbs log read 127.0.0.1:7471 1`,
	}
	cmd.AddCommand(newLogServe(), newLogAppend(), newLogRead())
	return cmd
}

func newLogServe() *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve FILE", Short: "Export a log, which is made if FILE doesn't exist", Args: cobra.ExactArgs(1),
		Example: "  softverbs log serve /var/tmp/my.log --size 1GiB --listen 127.0.0.1:7471",
	}
	size := config.Size(1 << 30)
	cmd.Flags().Var(&size, "size", "`SIZE` of a new log, all allocated at once")
	listen := listenFlag(cmd, "7471")
	device := deviceFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, args []string) error {
		// Listening comes first, so that a port in use leaves no new file.
		listener, err := openServer(ctx, device, listen(device))
		if err != nil {
			return err
		}
		file, err := durablelog.OpenFile(args[0], int64(size))
		if err != nil {
			return errors.Join(err, listener.Device().Close())
		}
		defer file.Close()
		defer listener.Device().Close()
		actual := config.Size(file.Size())
		if cmd.Flags().Changed("size") && actual != size {
			cmd.PrintErrf("softverbs: %s exists, and keeps its size of %v\n", args[0], actual)
		}
		if err := durablelog.CanPersist(listener.Device()); err != nil {
			cmd.PrintErrf("softverbs: %v, so it takes readers only\n", err)
		}
		if err := announce(cmd, *asJSON, fmt.Sprintf("%s (%v)", args[0], actual), listener); err != nil {
			return err
		}
		return file.Serve(ctx, listener)
	})
	return cmd
}

func newLogAppend() *cobra.Command {
	cmd := &cobra.Command{
		Use: "append ADDR FILE|-", Short: "Append a file or standard input as one record, durably", Args: cobra.ExactArgs(2),
		Example: "  softverbs log append 127.0.0.1:7471 photo.jpg\n  tar c src | softverbs log append 127.0.0.1:7471 -",
	}
	wait := cmd.Flags().Duration("wait", 10*time.Second, "how long to wait for another writer to finish")
	device := deviceFlags(cmd)
	asJSON := jsonFlag(cmd)
	// Signals keep their default action. Ctrl-C also ends the program that fills a pipe, and a handler could
	// run too late to keep that early end of input from being committed.
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		d, err := openClient(ctx, device, args[0])
		if err != nil {
			return err
		}
		defer d.Close()
		input, size, err := openInput(args[1])
		if err != nil {
			return err
		}
		defer input.Close()
		w, err := durablelog.AwaitWriter(ctx, d, args[0], *wait)
		if errors.Is(err, durablelog.ErrBusy) {
			return fmt.Errorf("%w: try again, or give --wait more than %v", err, *wait)
		} else if err != nil {
			return err
		}
		defer w.Close()
		if err := w.Fits(uint64(size)); err != nil {
			return err
		}
		bar := progress.New(cmd.ErrOrStderr(), "append", size)
		start := time.Now()
		record, err := w.Append(ctx, io.TeeReader(input, bar))
		bar.Clear()
		if err != nil {
			return err
		}
		return report(cmd, *asJSON, record, fmt.Sprintf("record %d is durable: %d bytes in %v", record.Number, record.Size, time.Since(start).Round(10*time.Microsecond)))
	}
	return cmd
}

// openInput also returns how much is left to read, or 0 if that isn't known.
func openInput(name string) (input *os.File, size int64, err error) {
	input = os.Stdin
	if name != "-" {
		input, err = os.Open(name)
		if err != nil {
			return nil, 0, err
		}
	}
	if info, err := input.Stat(); err == nil && info.Mode().IsRegular() {
		position, _ := input.Seek(0, io.SeekCurrent)
		size = max(info.Size()-position, 0)
	}
	return input, size, nil
}

func newLogRead() *cobra.Command {
	cmd := &cobra.Command{
		Use: "read ADDR|FILE [N]", Short: "Print record N (from 1), or all records, to standard output", Args: cobra.RangeArgs(1, 2),
		Example: "  softverbs log read 127.0.0.1:7471 1 > photo.jpg\n  softverbs log read /var/tmp/my.log\n  softverbs log read /var/tmp/my.log --json",
	}
	asJSON := cmd.Flags().Bool("json", false, "check the records and describe each in a line of JSON, in place of its data")
	device := deviceFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var number uint64
		if len(args) == 2 {
			number, err = strconv.ParseUint(args[1], 10, 64)
			if err != nil || number == 0 {
				return fmt.Errorf("%q is not a record's number: the first is 1", args[1])
			}
		}
		if !isAddress(args[0]) {
			log, err := durablelog.OpenReader(args[0])
			if err != nil {
				return err
			}
			defer log.Close()
			return printRecords(cmd, log.Reader, number, *asJSON)
		}
		d, err := openClient(cmd.Context(), device, args[0])
		if err != nil {
			return err
		}
		defer d.Close()
		log, err := durablelog.DialReader(cmd.Context(), d, args[0])
		if err != nil {
			return err
		}
		defer log.Close()
		return printRecords(cmd, log.Reader, number, *asJSON)
	}
	return cmd
}

// isAddress says whether an argument names a server. A file that exists takes precedence.
func isAddress(name string) bool {
	if _, err := os.Lstat(name); err == nil || strings.Contains(name, "/") {
		return false
	}
	return strings.Contains(name, ":") || net.ParseIP(name) != nil
}

// printRecords prints one record, or for number 0 all.
func printRecords(cmd *cobra.Command, log *durablelog.Reader, number uint64, asJSON bool) (err error) {
	records := log.Records()
	total := uint64(0)
	if number != 0 {
		record, err := log.Find(number)
		records = func(yield func(durablelog.Record, error) bool) { yield(record, err) }
		total = record.Size
	}
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	defer func() { err = cmp.Or(err, out.Flush()) }()
	data := io.Writer(out)
	if !progress.IsTerminal(cmd.OutOrStdout()) {
		bar := progress.New(cmd.ErrOrStderr(), "read", int64(total))
		defer bar.Clear()
		data = io.MultiWriter(out, bar)
	}
	for record, err := range records {
		if err == nil && !asJSON {
			err = log.Copy(data, record)
		} else if err == nil {
			err = log.Stream(io.Discard, record)
			if err == nil {
				err = json.NewEncoder(out).Encode(record)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
