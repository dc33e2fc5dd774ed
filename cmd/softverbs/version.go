package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func init() { commands = append(commands, newVersion) }

// version is set with -ldflags "-X main.version=…" by a build that has no version control to ask.
var version string

type buildInfo struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Modified bool   `json:"modified,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func thisBuild() buildInfo {
	b := buildInfo{Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, setting := range info.Settings {
			switch setting.Key {
			case "vcs.revision":
				b.Commit = setting.Value
			case "vcs.modified":
				b.Modified = setting.Value == "true"
			}
		}
	}
	b.Version = cmp.Or(b.Version, "(devel)")
	return b
}

func (b buildInfo) String() string {
	text := fmt.Sprintf("softverbs %s, built with %s for %s", b.Version, b.Go, b.Platform)
	if b.Commit != "" {
		text += fmt.Sprintf(" from commit %.12s", b.Commit)
	}
	if b.Modified {
		text += " with local changes"
	}
	return text
}

func newVersion() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Say what was built", Args: cobra.NoArgs, Example: "  softverbs version --json"}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		build := thisBuild()
		return report(cmd, *asJSON, build, build.String())
	}
	return cmd
}
