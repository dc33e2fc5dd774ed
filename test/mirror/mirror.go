// Package mirror checks that the C fast path sees a Go structure as Go does.
package mirror

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

// Struct pairs a structure of shim/shared.h with the Go type that it is the start of.
type Struct struct {
	C  string
	Go reflect.Type
	// Whole says that C steps through arrays of it, so the sizes must agree too.
	Whole bool
}

// Check compares the offset and the size of each field that the C structures have, and the values of
// the C constants.
func Check(t *testing.T, constants map[string]int, pairs ...Struct) {
	t.Helper()
	if _, err := exec.LookPath("cc"); err != nil {
		t.Skip("needs a C compiler")
	}
	_, here, _, _ := runtime.Caller(0)
	header, err := os.ReadFile(filepath.Join(filepath.Dir(here), "../../internal/preload/shim/shared.h"))
	if err != nil {
		t.Fatal(err)
	}
	var assertions strings.Builder
	assert := func(expression string, want any) {
		fmt.Fprintf(&assertions, "_Static_assert(%s == %d, \"%[1]s is %[2]d in Go\");\n", expression, want)
	}
	for name, value := range constants {
		assert(name, value)
	}
	for _, pair := range pairs {
		for _, name := range cFields(t, string(header), pair.C) {
			field, found := pair.Go.FieldByNameFunc(func(goName string) bool {
				return strings.EqualFold(goName, strings.ReplaceAll(name, "_", ""))
			})
			if !found || len(field.Index) > 1 {
				t.Fatalf("%v has no field for %s of struct %s", pair.Go, name, pair.C)
			}
			assert(fmt.Sprintf("offsetof(struct %s, %s)", pair.C, name), field.Offset)
			assert(fmt.Sprintf("sizeof ((struct %s *)0)->%s", pair.C, name), field.Type.Size())
		}
		if pair.Whole {
			assert(fmt.Sprintf("sizeof(struct %s)", pair.C), pair.Go.Size())
		}
	}
	compiler := exec.Command("cc", "-fsyntax-only", "-w", "-xc", "-")
	compiler.Stdin = strings.NewReader(string(header) + assertions.String())
	if output, err := compiler.CombinedOutput(); err != nil {
		t.Errorf("internal/preload/shim/shared.h doesn't match: %v\n%s", err, output)
	}
}

var declarator = regexp.MustCompile(`(\w+)(?:\[[^]]*])?[,;]`)

// cFields returns the names of a structure's fields, without its padding.
func cFields(t *testing.T, header, name string) (fields []string) {
	t.Helper()
	body := regexp.MustCompile(`(?s)\nstruct ` + name + ` {(.*?)\n};`).FindStringSubmatch(header)
	if body == nil {
		t.Fatalf("the header has no struct %s", name)
	}
	for _, match := range declarator.FindAllStringSubmatch(body[1], -1) {
		if match[1] != "unused" {
			fields = append(fields, match[1])
		}
	}
	return fields
}
