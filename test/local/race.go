package local

import (
	"runtime/debug"
	"slices"
	"testing"
)

// SkipUnderRace skips a test that counts allocations, since the race detector makes some.
func SkipUnderRace(t testing.TB) {
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector allocates")
	}
}
