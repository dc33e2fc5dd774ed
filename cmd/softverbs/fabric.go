package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/fault/fabric"
	"github.com/softverbs/softverbs/internal/fault/netem"
)

func init() { commands = append(commands, newFabric) }

func newFabric() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fabric",
		Short: "Break the network of running programs, on command",
		Long: `A fabric is the processes that were started with the same --fabric DIR. These commands change
what happens to their packets, and return when every running process obeys. One that starts later
finds the rules in force.

A host is named by its address. A group of hosts is their addresses, joined by commas.`,
		Example: `  export SOFTVERBS_FABRIC=/tmp/cluster
  softverbs run --addr 127.0.0.2 -- rping -s -a 127.0.0.2 &
  softverbs run --addr 127.0.0.3 -- rping -c -v -a 127.0.0.2 &
  softverbs fabric partition 127.0.0.2 127.0.0.3
  softverbs fabric heal`,
	}
	partition := newRuleCommand(netem.Partition, "GROUP [GROUP...]", "Lose all packets between groups of hosts, or between one group and all others",
		"127.0.0.2 127.0.0.3,127.0.0.4", "127.0.0.2", "--one-way 127.0.0.2 127.0.0.3")
	partition.Flags().Bool("one-way", false, "lose only the packets from each group to the later ones")
	powerCut := newRuleCommand(netem.PowerCut, "GROUP", "End the hosts' processes in silence, and lose part of what they have not flushed",
		"127.0.0.2", "--seed 7 127.0.0.2,127.0.0.3")
	powerCut.Flags().Uint64("seed", 0, "lose what another cut with this `SEED` would (default a new one)")
	cmd.AddCommand(
		partition, powerCut, newFabricShow(), newFabricRandom(), newFabricReplay(),
		newRuleCommand(netem.Heal, "", "End every partition", ""),
		newRuleCommand(netem.Reset, "", "End every partition and fault, and bring every port up", ""),
		newRuleCommand(netem.PortDown, "GROUP", "Take the hosts' ports down, with the event", "127.0.0.2"),
		newRuleCommand(netem.PortUp, "GROUP", "Bring the hosts' ports up again", "127.0.0.2"),
		newRuleCommand(netem.SetFaults, "GROUP|all FAULTS|none", "Lose, delay, duplicate, reorder or corrupt the packets that hosts send",
			"127.0.0.2 loss=1%,delay=2ms", "all duplicate=1%,reorder=1%,corrupt=1%,seed=7", "all none"),
	)
	cmd.PersistentFlags().String("fabric", "", "the fabric's `DIR` (default $"+fabric.Variable+")")
	return cmd
}

// withFabric calls use with the fabric that the command's flag or the environment names.
func withFabric(cmd *cobra.Command, use func(*fabric.Fabric) error) error {
	directory := fabricDirectory(cmd)
	if directory == "" {
		return errors.New("name the fabric's directory with --fabric or " + fabric.Variable)
	}
	f, err := fabric.Open(directory)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Close())
}

func fabricDirectory(cmd *cobra.Command) string {
	if flag := cmd.Flags().Lookup("fabric"); flag.Changed {
		return flag.Value.String()
	}
	return os.Getenv(fabric.Variable)
}

func newRuleCommand(action netem.Action, operands, short string, examples ...string) *cobra.Command {
	cmd := &cobra.Command{Use: strings.TrimSpace(string(action) + " " + operands), Short: short, Args: cobra.ArbitraryArgs}
	for i, example := range examples {
		examples[i] = strings.TrimRight(fmt.Sprint("  softverbs fabric ", action, " ", example), " ")
	}
	cmd.Example = strings.Join(examples, "\n")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		command, err := netem.ParseCommand(append([]string{string(action)}, args...))
		if err != nil {
			return err
		}
		// An action that lacks one of these flags gets the zero value.
		command.OneWay, _ = cmd.Flags().GetBool("one-way")
		if action == netem.PowerCut {
			command.Seed, _ = cmd.Flags().GetUint64("seed")
		}
		return withFabric(cmd, func(f *fabric.Fabric) error {
			outcome, err := f.Do(command)
			warnOfStopped(cmd, outcome)
			if err == nil && action == netem.PowerCut && outcome.Ended+len(outcome.Stopped) == 0 {
				cmd.PrintErrf("softverbs: no process of the fabric was running at %v\n", command.Hosts())
			}
			return err
		})
	}
	return cmd
}

func warnOfStopped(cmd *cobra.Command, outcome fabric.Outcome) {
	for _, pid := range outcome.Stopped {
		cmd.PrintErrf("softverbs: process %d does not answer, and may be stopped: it obeys as soon as it runs\n", pid)
	}
}

type fabricReport struct {
	Rules   []string       `json:"rules"`
	Members []fabricMember `json:"members"`
}

type fabricMember struct {
	PID     int    `json:"pid"`
	Command string `json:"command"`
	Addr    string `json:"addr"`
	Stopped bool   `json:"stopped"`
}

func newFabricShow() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show", Short: "List the rules in force, and the members", Args: cobra.NoArgs,
		Example: "  softverbs fabric show\n  softverbs fabric show --json",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withFabric(cmd, func(f *fabric.Fabric) error {
			rules, rulesErr := f.Rules()
			members, membersErr := f.Ask(nil)
			shown := fabricReport{Rules: []string{}, Members: []fabricMember{}}
			for _, command := range rules.InForce() {
				shown.Rules = append(shown.Rules, command.String())
			}
			for _, m := range members {
				shown.Members = append(shown.Members, fabricMember{m.PID, m.Command, m.Addr, m.Stopped})
			}
			return errors.Join(report(cmd, *asJSON, shown, shown.text()), rulesErr, membersErr)
		})
	}
	return cmd
}

func (r fabricReport) text() string {
	rules := "no rule is in force"
	if len(r.Rules) > 0 {
		rules = strings.Join(r.Rules, "\n")
	}
	if len(r.Members) == 0 {
		return rules + "\n\nno member is running"
	}
	rows := [][]string{{"HOST", "PROCESS", "PROGRAM"}}
	for _, m := range r.Members {
		if m.Stopped {
			m.Addr = "-"
			m.Command = "(stopped)"
		}
		rows = append(rows, []string{m.Addr, fmt.Sprint(m.PID), m.Command})
	}
	return rules + "\n\n" + table(rows)
}

func newFabricRandom() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "random [flags] GROUP",
		Short: "Partition, heal and cut power at random, and print each step",
		Long: `Random gives a schedule of partitions, heals and power cuts, which follows from its seed and its
other arguments. It ends healed. What it prints is the schedule, which 'softverbs fabric replay' takes.
Starting a host again after a cut is up to you.`,
		Example: `  softverbs fabric random 127.0.0.2,127.0.0.3,127.0.0.4 >schedule
  softverbs fabric random --seed 7 --steps 20 --spare 127.0.0.9 127.0.0.2,127.0.0.3`,
		Args: cobra.ArbitraryArgs,
	}
	var plan netem.Plan
	cmd.Flags().Uint64Var(&plan.Seed, "seed", 0, "repeat the schedule that had this `SEED` (default a new one)")
	cmd.Flags().IntVar(&plan.Steps, "steps", 10, "give `N` commands")
	cmd.Flags().DurationVar(&plan.Interval, "interval", time.Second, "mean `TIME` between commands")
	spare := cmd.Flags().StringArray("spare", nil, "partition the hosts in `GROUP` too, but never cut their power")
	dryRun := cmd.Flags().Bool("dry-run", false, "only print the schedule")
	cmd.RunE = interruptible(func(ctx context.Context, cmd *cobra.Command, args []string) (err error) {
		if plan.Hosts, err = parseHosts(args); err != nil {
			return err
		}
		if plan.Spared, err = parseHosts(*spare); err != nil {
			return err
		}
		if !cmd.Flags().Changed("seed") {
			plan.Seed = netem.NewSeed()
		}
		steps, err := plan.Schedule()
		if err != nil {
			return err
		}
		lines := []string{fmt.Sprint("# seed ", plan.Seed)}
		if !*dryRun {
			return play(ctx, cmd, lines[0]+"\n", steps)
		}
		for _, step := range steps {
			lines = append(lines, step.String())
		}
		return report(cmd, false, nil, strings.Join(lines, "\n"))
	})
	return cmd
}

func parseHosts(groups []string) (netem.Group, error) {
	if len(groups) == 0 {
		return nil, nil
	}
	return netem.ParseGroup(strings.Join(groups, ","))
}

func newFabricReplay() *cobra.Command {
	return &cobra.Command{
		Use:   "replay FILE",
		Short: "Give the commands of a schedule, each at its time",
		Long: `Each line of the file is a time since the start and a command, such as "250ms partition 127.0.0.2".
A # starts a comment. The file - is the standard input.`,
		Example: "  softverbs fabric replay schedule",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			steps, err := readSchedule(cmd, args[0])
			if err != nil {
				return err
			}
			return interruptible(func(ctx context.Context, cmd *cobra.Command, _ []string) error { return play(ctx, cmd, "", steps) })(cmd, args)
		},
	}
}

func readSchedule(cmd *cobra.Command, path string) ([]netem.Step, error) {
	const maxSize = 256 << 20
	input := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	text, err := io.ReadAll(io.LimitReader(input, maxSize))
	if err != nil {
		return nil, err
	}
	steps, err := netem.ParseSchedule(string(text))
	switch {
	case len(text) == maxSize:
		return nil, fmt.Errorf("%s is too long for a schedule", path)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	case len(steps) == 0:
		return nil, fmt.Errorf("%s has no steps", path)
	}
	return steps, nil
}

// play prints a heading, and then each step once it is in force.
func play(ctx context.Context, cmd *cobra.Command, heading string, steps []netem.Step) error {
	return withFabric(cmd, func(f *fabric.Fabric) error {
		if _, err := fmt.Fprint(cmd.OutOrStdout(), heading); err != nil {
			return err
		}
		return f.Play(ctx, steps, func(step netem.Step, outcome fabric.Outcome) error {
			warnOfStopped(cmd, outcome)
			return report(cmd, false, nil, step.String())
		})
	})
}
