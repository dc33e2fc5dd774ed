package preload

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// eachBuild runs a test of a C example as it is, and with each sanitizer.
func eachBuild(t *testing.T, example string, test func(*testing.T, program)) {
	for _, sanitizer := range []string{"", "thread", "address"} {
		t.Run("sanitizer="+sanitizer, func(t *testing.T) {
			flags := []string{"-L" + installed + "/lib", "-lsoftverbs"}
			if sanitizer != "" {
				flags = append(flags, sanitizerFlag(t, sanitizer))
			}
			test(t, compile(t, filepath.Join("..", repository, "examples", example), flags...))
		})
	}
}

func TestTheOffloadExampleServesABlock(t *testing.T) {
	const served = "read \"served by the device\", with 0 completions at the target\nthe drive failed, and a read gets status 0x6\n"
	eachBuild(t, "nvmf-offload/nvmf_offload.c", func(t *testing.T, example program) {
		for profile, want := range map[string]string{
			"default":      served,
			"offload-only": "the QP takes nothing after the CONNECT response\n" + served,
			"rxe":          "the device has no NVMe-oF offload\n",
		} {
			image := filepath.Join(t.TempDir(), "disk.img")
			status, output := shell(t, fmt.Sprintf("softverbs run --profile %s '%s' '%s'", profile, example.path, image))
			if output != want || (status != 0) != (profile == "rxe") {
				t.Fatalf("%s: status %d\n%s", profile, status, output)
			}
			if data, _ := os.ReadFile(image); status == 0 && !strings.HasPrefix(string(data[3*4096:]), "served by the device") {
				t.Errorf("%s: the block isn't in the file", profile)
			}
		}
	})
}

func TestTheProbeExampleTriesItself(t *testing.T) {
	eachBuild(t, "probe/probe.c", func(t *testing.T, example program) {
		const script = `eval "$(softverbs env)"; '%s' --listen 127.0.0.1:7471 >server 2>&1 &
			until [ -s server ]; do sleep 0.05; done
			'%[1]s' 127.0.0.1:7471 && cat server`
		status, output := shell(t, fmt.Sprintf(script, example.path))
		if status != 0 || !strings.Contains(output, "executed") || strings.Contains(output, "Sanitizer") {
			t.Errorf("status %d\n%s", status, output)
		}
	})
}
