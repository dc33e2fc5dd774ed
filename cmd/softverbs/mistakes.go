package main

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/softverbs/softverbs/internal/device/config"
)

// explainMistakes makes every command answer a wrong subcommand, flag or number of arguments with
// what to type.
func explainMistakes(cmd *cobra.Command) {
	cmd.SetFlagErrorFunc(explainFlag)
	check := cmd.Args
	switch {
	case cmd.Name() == "help":
		cmd.Args = checkHelpTopic
	case cmd.HasSubCommands() && !cmd.Runnable():
		cmd.Args = checkSubcommand
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	case check != nil:
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			err := check(cmd, args)
			switch {
			case err == nil:
				return nil
			case strings.HasPrefix(err.Error(), "unknown command"): // This error comes from cobra.NoArgs.
				err = fmt.Errorf("unexpected argument %q", args[0])
			case strings.Contains(err.Error(), "arg(s)"):
				err = errors.New("wrong number of arguments")
			default:
				return err
			}
			return fmt.Errorf("%w: type '%s'", err, cmd.UseLine())
		}
	}
	for _, sub := range cmd.Commands() {
		explainMistakes(sub)
	}
}

func checkSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			names = append(names, sub.Name())
		}
	}
	if meant := config.Closest(args[0], names); meant != "" {
		return fmt.Errorf("unknown command %q: did you mean '%s %s'?", args[0], cmd.CommandPath(), meant)
	}
	if _, err := exec.LookPath(args[0]); err == nil && !cmd.HasParent() {
		return fmt.Errorf("unknown command %q: to run that program, type 'softverbs run -- %[1]s'", args[0])
	}
	return fmt.Errorf("unknown command %q: after '%s' type one of %s", args[0], cmd.CommandPath(), strings.Join(names, ", "))
}

func checkHelpTopic(help *cobra.Command, args []string) error {
	topic, rest, err := help.Root().Find(args)
	if err != nil || !topic.HasSubCommands() {
		return err
	}
	return checkSubcommand(topic, rest)
}

func explainFlag(cmd *cobra.Command, err error) error {
	// The flag may be right, and the subcommand before it wrong.
	if cmd.HasSubCommands() {
		if err := checkSubcommand(cmd, cmd.Flags().Args()); err != nil {
			return err
		}
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if !f.Hidden {
				names = append(names, f.Name)
			}
		})
		typed := unknown.GetSpecifiedName()
		if group := unknown.GetSpecifiedShortnames(); group != "" {
			typed, _, _ = strings.Cut(group, "=")
		}
		if meant := config.Closest(typed, names); meant != "" {
			return fmt.Errorf("%w: did you mean --%s?", err, meant)
		}
		if cmd.HasSubCommands() {
			return fmt.Errorf("%w: flags go after the command; see '%s --help'", err, cmd.CommandPath())
		}
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		flag := invalid.GetFlag()
		wanted := map[string]string{"duration": "a time such as 500ms, 5s or 2m", "int": "a whole number", "uint": "a whole number from 0 up", "bool": "true or false"}
		if what, known := wanted[strings.TrimRight(flag.Value.Type(), "0123456789")]; known {
			return fmt.Errorf("--%s can't be %q: type %s", flag.Name, invalid.GetValue(), what)
		}
		return fmt.Errorf("--%s: %w", flag.Name, invalid.Unwrap())
	}
	return fmt.Errorf("%w: see '%s --help'", err, cmd.CommandPath())
}
