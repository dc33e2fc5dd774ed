package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/softverbs/softverbs/internal/device/config"
	"github.com/softverbs/softverbs/internal/verbs"
)

func init() { commands = append(commands, newProfiles) }

type profileInfo struct {
	Profile      string         `json:"profile"`
	Capabilities map[string]any `json:"capabilities"`
}

func newProfiles() *cobra.Command {
	cmd := &cobra.Command{
		Use: "profiles [PROFILE...]", Short: "Compare device profiles in a table",
		Long:    "Compare the built-in profiles, or those named, which may be TOML files. None was checked on hardware.",
		Example: "  softverbs profiles\n  softverbs profiles cx7 ./my-card.toml",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if len(names) == 0 {
			names = verbs.Names()
		}
		var (
			profiles []verbs.Caps
			infos    []profileInfo
		)
		for _, name := range names {
			profile, err := config.LoadProfile(name)
			if err != nil {
				return err
			}
			profiles = append(profiles, profile)
			infos = append(infos, profileInfo{profile.Profile, capabilityValues(&profile)})
		}
		return report(cmd, *asJSON, infos, table(append([][]string{append([]string{""}, names...)}, comparison(profiles)...)))
	}
	return cmd
}

// comparison has a row for each capability, and for each access flag that any of the profiles takes.
func comparison(profiles []verbs.Caps) (rows [][]string) {
	addRow := func(label string, cell func(*verbs.Caps) string) {
		row := []string{label}
		for i := range profiles {
			row = append(row, cell(&profiles[i]))
		}
		rows = append(rows, row)
	}
	for _, field := range verbs.Fields() {
		if _, isAccess := field.Get(&profiles[0]).(verbs.Access); !isAccess {
			addRow(field.Key, func(c *verbs.Caps) string { return capabilityText(field, c) })
			continue
		}
		var taken verbs.Access
		for i := range profiles {
			taken |= field.Get(&profiles[i]).(verbs.Access)
		}
		for ; taken != 0; taken &= taken - 1 {
			flag := taken & -taken
			addRow(field.Key+" "+flag.String(), func(c *verbs.Caps) string { return yesOrNo(field.Get(c).(verbs.Access)&flag != 0) })
		}
	}
	return rows
}

func yesOrNo(has bool) string {
	if has {
		return "yes"
	}
	return "no"
}

func accessNames(access verbs.Access) []string {
	if access == 0 {
		return []string{}
	}
	return strings.Split(access.String(), "|")
}

func capabilityText(field verbs.Field, c *verbs.Caps) string {
	switch value := field.Get(c).(type) {
	case bool:
		return yesOrNo(value)
	case verbs.Access:
		return strings.Join(accessNames(value), " ")
	case int64:
		if field.Bytes {
			return config.Size(value).String()
		}
	}
	return fmt.Sprint(field.Get(c))
}

// capabilityValues has the keys and values of a profile file.
func capabilityValues(c *verbs.Caps) map[string]any {
	values := map[string]any{}
	for _, field := range verbs.Fields() {
		values[field.Key] = field.Get(c)
		if access, ok := values[field.Key].(verbs.Access); ok {
			values[field.Key] = accessNames(access)
		}
	}
	return values
}
