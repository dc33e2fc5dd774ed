package settings

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/device/config"
)

const prefix = "SOFTVERBS_"

// Variables returns every variable that users may set, with those that other packages read.
func Variables() []string {
	all := []string{prefix + "COUNTERS", prefix + "LIBRARIES", prefix + "SEED"}
	for _, s := range new(Device).Settings() {
		all = append(all, s.Variable())
	}
	return all
}

// FromEnvironment reads the settings' variables.
func FromEnvironment() Device {
	var d Device
	for _, s := range d.Settings() {
		*s.Value = os.Getenv(s.Variable())
	}
	return d
}

// Environ returns NAME=value for each setting that is not the default, or that a child would
// otherwise inherit another value of.
func (d Device) Environ() (variables []string) {
	for _, s := range d.Settings() {
		if *s.Value != "" || os.Getenv(s.Variable()) != "" {
			variables = append(variables, s.Variable()+"="+*s.Value)
		}
	}
	return variables
}

// mistyped describes the variables that are nearly ours. Others with the prefix may be a script's own.
func mistyped(environment []string) (slips []string) {
	var known []string
	for _, variable := range Variables() {
		known = append(known, strings.TrimPrefix(variable, prefix))
	}
	for _, entry := range environment {
		variable, _, _ := strings.Cut(entry, "=")
		typed, ours := strings.CutPrefix(strings.ToUpper(variable), prefix)
		if !ours || variable == report.Variable || slices.Contains(known, strings.TrimPrefix(variable, prefix)) {
			continue
		}
		meant := config.Closest(typed, known)
		if i := slices.IndexFunc(known, func(name string) bool {
			return strings.HasPrefix(typed, name) || strings.HasSuffix(name, "_"+typed)
		}); i >= 0 {
			meant = known[i]
		}
		if meant != "" {
			slips = append(slips, fmt.Sprintf("%s does nothing: did you mean %s%s?", variable, prefix, meant))
		}
	}
	return slips
}
