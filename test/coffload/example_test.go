package coffload

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/test/local"
)

const build = `make -s -f c/libraries.mk libraries
	cc -Wall -Werror -Iinclude -o "$1" examples/nvmf-offload/nvmf_offload.c -Llib -Wl,-rpath,"$PWD/lib" -lsoftverbs`

func TestTheCExampleSetsUpOffload(t *testing.T) {
	if exec.Command("sh", "-ec", "command -v make; echo '#include <infiniband/verbs.h>' | cc -E -").Run() != nil {
		t.Skip("this needs make, a C compiler and libibverbs' headers")
	}
	program := filepath.Join(t.TempDir(), "example")
	compile := exec.Command("sh", "-ec", build, "sh", program)
	compile.Dir = "../.."
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	const served = "read \"served by the device\", with 0 completions at the target\nthe drive failed, and a read gets status 0x6\n"
	for profile, want := range map[string]string{
		"default":      served,
		"offload-only": "the QP takes nothing after the CONNECT response\n" + served,
		"rxe":          "the device has no NVMe-oF offload\n",
	} {
		t.Run(profile, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			image := filepath.Join(t.TempDir(), "disk.img")
			run := exec.CommandContext(ctx, program, image)
			run.Env = append(os.Environ(), "SOFTVERBS_PROFILE="+profile, fmt.Sprint("SOFTVERBS_UDP_PORT=", local.UDPPort(t)))
			output, err := run.CombinedOutput()
			if string(output) != want || (err != nil) != (profile == "rxe") {
				t.Fatalf("%v\n%s", err, output)
			}
			if data, _ := os.ReadFile(image); err == nil && !strings.HasPrefix(string(data[3*4096:]), "served by the device") {
				t.Error("the block isn't in the file")
			}
		})
	}
}
