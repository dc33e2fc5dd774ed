package programs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	structures = regexp.MustCompile(`(?s)\nstruct ((?:ibv|rdma|verbs|mlx5dv)_\w+) \{(.*?)\};`)
	fields     = regexp.MustCompile(`(\w+)(?:\[\d+\])?[,;]|\(\*(\w+)\)\(.*\);`)
	constants  = regexp.MustCompile(`\t((?:IBV|RDMA|RAI|MLX5DV)_\w+) =`)
	// onlyStarts holds the structures whose later fields the library leaves out.
	onlyStarts = map[string]bool{"mlx5dv_context": true, "mlx5dv_context_attr": true}
	// newer matches what rdma-core 44 lacks, or has at another size.
	newer = regexp.MustCompile(`FLUSH$|flush|ODP_SUPPORT_ATOMIC_WRITE|REG_MR_MASK|ibv_mr_init_attr|active_speed_ex|ADDRINFO|EVENT_USER|RAI_SA|ALLOW_CC|` +
		`sizeof\(struct (ibv_port_attr|ibv_qp_ex)\)`)
)

// layoutFacts returns a C expression for each size, offset and constant that the library declares.
func layoutFacts(header string) (facts []string) {
	for _, structure := range structures.FindAllStringSubmatch(header, -1) {
		kind, origin := "struct "+structure[1], ""
		if structure[1] == "verbs_context" {
			origin = "offsetof(struct verbs_context, context) - "
		} else if !onlyStarts[structure[1]] {
			facts = append(facts, "sizeof("+kind+")")
		}
		for _, field := range fields.FindAllStringSubmatch(structure[2], -1) {
			if name := field[1] + field[2]; !strings.HasPrefix(name, "sv_") {
				facts = append(facts, fmt.Sprintf("%soffsetof(%s, %s)", origin, kind, name))
			}
		}
	}
	for _, constant := range constants.FindAllStringSubmatch(header, -1) {
		facts = append(facts, constant[1])
	}
	return facts
}

func (h *host) evaluate(facts []string, flags string) []string {
	h.Helper()
	source := "#include <stdio.h>\nint main(void) {\n"
	for _, fact := range facts {
		source += fmt.Sprintf("printf(\"%%ld\\n\", (long)(%s));\n", fact)
	}
	if err := os.WriteFile(filepath.Join(h.dir, "facts.c"), []byte(source+"}\n"), 0o666); err != nil {
		h.Fatal(err)
	}
	return strings.Fields(h.administer("cc -o facts facts.c " + flags + " && ./facts"))
}

func TestLayoutsMatchRDMACore(t *testing.T) {
	h, ours := newScratch(t), filepath.Join(repository, "internal/preload/engine")
	all := layoutFacts(h.administer(fmt.Sprintf("cat '%s'/*_abi.h", ours)))
	if len(all) < 500 {
		t.Fatalf("found only %d facts", len(all))
	}
	for flags, facts := range map[string][]string{newHeaders: all, "": slices.DeleteFunc(slices.Clone(all), newer.MatchString)} {
		got, want := h.evaluate(facts, "-include '"+ours+"/cm_abi.h' -include '"+ours+"/mlx5dv_abi.h'"), h.evaluate(facts, flags+" -include rdma/rdma_cma.h -include infiniband/mlx5dv.h")
		for i, fact := range facts {
			if got[i] != want[i] {
				t.Errorf("%s is %s, but %s in rdma-core (%s)", fact, got[i], want[i], flags)
			}
		}
	}
}
