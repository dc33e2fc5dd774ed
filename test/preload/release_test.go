package preload

import (
	"os/exec"
	"testing"
)

// firstRelease is the commit of the oldest release that may still be running beside this one.
const firstRelease = "a46c64f"

// buildRelease returns the command of a commit, with its libraries beside it.
func buildRelease(t *testing.T, commit string) string {
	t.Helper()
	if exec.Command("git", "-C", repository, "cat-file", "-e", commit+"^{commit}").Run() != nil {
		t.Skipf("needs commit %s, and this copy of the source lacks git's history", commit)
	}
	directory := t.TempDir()
	const script = `git -C "$1" archive "$2" | tar -xC "$3" && make -C "$3" VERSION="$2"`
	if output, err := exec.Command("sh", "-c", script, "sh", repository, commit, directory).CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", commit, err, output)
	}
	return directory + "/bin/softverbs"
}

func TestTheFirstReleaseSharesAnAddressOrSaysWhyNot(t *testing.T) {
	skipIfShort(t)
	compile(t, "traffic.c")
	needs(t, "command -v rping && command -v make")
	old := buildRelease(t, firstRelease)
	for _, link := range []string{"udp", "auto"} {
		oldRun, newRun := old+" run --link "+link, "softverbs run --link "+link
		t.Run("old server over "+link, func(t *testing.T) { expectOutput(t, pingPair(oldRun, newRun), thirdPing) })
		t.Run("old client over "+link, func(t *testing.T) { expectOutput(t, pingPair(newRun, oldRun), thirdPing) })
	}
	t.Run("shared memory alone", func(t *testing.T) {
		expectOutput(t, "! {\n"+pingPair(old+" run --link shm", "softverbs run --link shm --explain")+"\n}", "an older softverbs: use the auto link")
	})
	t.Run("without steering", func(t *testing.T) {
		needs(t, denying("gso")+" true")
		expectOutput(t, "! {\n"+pingPair(denying("steering/bpf")+" softverbs run", old+" run")+"\n}", "shares it by protocol version 3, not 1")
	})
}
