package device

import (
	"reflect"
	"testing"

	"github.com/softverbs/softverbs/test/mirror"
)

func TestTheFastPathInCSeesTheSameLayout(t *testing.T) {
	mirror.Check(t, nil,
		mirror.Struct{C: "sv_shard", Go: reflect.TypeFor[sharedShard]()},
	)
}
