package api

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/internal/cli/probe"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/fault"
	"github.com/softverbs/softverbs/internal/verbs"
)

const module = "github.com/softverbs/softverbs/"

func compiled(path string) (io.ReadCloser, error) {
	file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
	if err != nil {
		return nil, err
	}
	return os.Open(strings.TrimSpace(string(file)))
}

// signature leaves out the names of parameters, which may change.
func signature(t types.Type, qualify types.Qualifier) string {
	s, isFunc := t.(*types.Signature)
	if !isFunc {
		return types.TypeString(t, qualify)
	}
	unnamed := func(named *types.Tuple) *types.Tuple {
		var all []*types.Var
		for v := range named.Variables() {
			all = append(all, types.NewParam(token.NoPos, nil, "", v.Type()))
		}
		return types.NewTuple(all...)
	}
	return types.TypeString(types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic()), qualify)
}

func describe(object types.Object) (entries []string) {
	qualify := func(p *types.Package) string { return strings.TrimPrefix(p.Path(), module) }
	name := object.Pkg().Name() + "." + object.Name()
	add := func(member string, t types.Type) { entries = append(entries, name+member+" "+signature(t, qualify)) }
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprint(name, " ", signature(object.Type(), qualify), " = ", object.Val().ExactString())}
	case *types.TypeName:
		for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
			if method.Obj().Exported() {
				add("."+method.Obj().Name(), method.Type())
			}
		}
		structure, isStruct := object.Type().Underlying().(*types.Struct)
		if !isStruct {
			add("", object.Type().Underlying())
			return entries
		}
		for field := range structure.Fields() {
			if field.Exported() {
				add("."+field.Name(), field.Type())
			}
		}
		return append(entries, name+" struct")
	}
	add("", object.Type())
	return entries
}

func TestTheGoAPIIsHeldAndShowsNoInternalType(t *testing.T) {
	var found []string
	for _, name := range []string{"rdma", "rdmatest", "nvmf"} {
		p, err := importer.ForCompiler(token.NewFileSet(), "gc", compiled).Import(module + name)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range p.Scope().Names() {
			if token.IsExported(name) {
				found = append(found, describe(p.Scope().Lookup(name))...)
			}
		}
	}
	for _, entry := range found {
		if strings.Contains(entry, "internal/") {
			t.Errorf("%s shows an internal type", entry)
		}
	}
	Hold(t, "go.txt", found)
}

func TestFieldsVariablesAndOtherNamesAreHeld(t *testing.T) {
	var found []string
	metric := regexp.MustCompile(`emit\((?:counter|gauge), "(\w+)"`)
	tag := regexp.MustCompile("(json|toml):\"([a-z0-9_]+)")
	err := filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		for _, match := range tag.FindAllSubmatch(source, -1) {
			found = append(found, fmt.Sprintf("%s %s %s", match[1], filepath.Base(filepath.Dir(path)), match[2]))
		}
		for _, match := range metric.FindAllSubmatch(source, -1) {
			found = append(found, "metric softverbs_"+string(match[1]))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for name := range new(stats.Counters).Snapshot() {
		found = append(found, "json counters "+name)
	}
	for _, field := range verbs.Fields() {
		found = append(found, "profile "+field.Key)
	}
	found = append(found, "profile base")
	for kind, names := range map[string][]string{
		"built-in-profile": verbs.Names(), "fault": fault.FaultNames(), "variable": settings.Variables(), "probe": probe.Words(),
	} {
		for _, name := range names {
			found = append(found, kind+" "+name)
		}
	}
	Hold(t, "fields.txt", found)
}

func TestTheActionsInputsAndCMakesTargetsAreHeld(t *testing.T) {
	var found []string
	for _, source := range []struct{ kind, file, pattern string }{
		{"action-input", "action.yml", `(?m)^  (\S+):\n    description:`},
		{"cmake-target", "packaging/softverbs-config.cmake", `add_\w+\((\S+) .*IMPORTED`},
		{"pkg-config", "packaging/softverbs.pc.in", `Name: (\S+)`},
	} {
		text, err := os.ReadFile("../../" + source.file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(source.pattern).FindAllSubmatch(text, -1) {
			found = append(found, source.kind+" "+string(match[1]))
		}
	}
	Hold(t, "packaging.txt", found)
}

// The libibverbs and librdmacm symbols are rdma-core's, and test/programs checks those.
func TestTheCHeaderIsHeld(t *testing.T) {
	header, err := os.ReadFile("../../include/softverbs.h")
	if err != nil {
		t.Fatal(err)
	}
	code := regexp.MustCompile(`(?s)/\*.*?\*/|//[^\n]*|(?m:^#[^\n]*)`).ReplaceAllString(string(header), "")
	var found []string
	scope := ""
	for _, part := range regexp.MustCompile(`[^;{}]*[;{}]`).FindAllString(code, -1) {
		switch text := strings.Join(strings.Fields(part[:len(part)-1]), " "); {
		case text == `extern "C"`:
		case strings.HasSuffix(part, "{"):
			scope = text + ": "
		case strings.HasSuffix(part, "}"):
			for constant := range strings.SplitSeq(text, ",") {
				if constant = strings.TrimSpace(constant); constant != "" {
					found = append(found, scope+constant)
				}
			}
			scope = ""
		case text != "":
			found = append(found, scope+text)
		}
	}
	Hold(t, "c.txt", found)
}
