package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// explainMistakes makes every command answer a wrong subcommand, flag or number of arguments with
// what to type.
func explainMistakes(cmd *cobra.Command) {
	cmd.SetFlagErrorFunc(explainFlag)
	check := cmd.Args
	switch {
	case cmd.HasSubCommands() && !cmd.Runnable():
		cmd.Args = checkSubcommand
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	case check != nil:
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			err := check(cmd, args)
			switch {
			case err == nil:
				return nil
			case strings.HasPrefix(err.Error(), "unknown command"): // cobra.NoArgs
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
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	if meant := closest(args[0], names); meant != "" {
		return fmt.Errorf("unknown command %q: did you mean '%s %s'?", args[0], cmd.CommandPath(), meant)
	}
	return fmt.Errorf("unknown command %q: after '%s' type one of %s", args[0], cmd.CommandPath(), strings.Join(names, ", "))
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
		if meant := closest(typed, names); meant != "" {
			return fmt.Errorf("%w: did you mean --%s?", err, meant)
		}
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		flag := invalid.GetFlag()
		wanted := map[string]string{"duration": "a time such as 500ms, 5s or 2m", "int": "a whole number", "bool": "true or false"}
		if what, known := wanted[flag.Value.Type()]; known {
			return fmt.Errorf("--%s can't be %q: type %s", flag.Name, invalid.GetValue(), what)
		}
		return fmt.Errorf("--%s: %w", flag.Name, invalid.Unwrap())
	}
	return fmt.Errorf("%w: see '%s --help'", err, cmd.CommandPath())
}

// closest returns the name that typed is most likely a slip for, or "".
func closest(typed string, names []string) (meant string) {
	typed = strings.ToLower(typed)
	best := min(len(typed)/2, 2) + 1
	for _, name := range names {
		d := editDistance(typed, name)
		if len(typed) > 1 && strings.HasPrefix(name, typed) {
			d = min(d, 1)
		}
		if d < best {
			meant, best = name, d
		}
	}
	return meant
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal, row[j+1] = row[j+1], min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
