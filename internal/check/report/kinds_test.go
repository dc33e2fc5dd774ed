package report

import (
	"os"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/test/must"
)

func TestTheManualDescribesEveryKind(t *testing.T) {
	page := string(must.Get(os.ReadFile("../../../docs/check.md")))
	for _, kind := range Kinds() {
		if !strings.Contains(page, "\n| `"+string(kind)+"` |") {
			t.Errorf("the table lacks %s", kind)
		}
	}
}
