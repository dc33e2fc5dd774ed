package mr

import (
	"reflect"
	"testing"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/test/mirror"
)

func TestTheFastPathInCSeesTheSameLayout(t *testing.T) {
	mirror.Check(t, map[string]int{"SV_REGION": int(Region), "SV_LOCAL_WRITE": int(verbs.LocalWrite), "SV_REMOTE_WRITE": int(verbs.RemoteWrite)},
		mirror.Struct{C: "sv_key", Go: reflect.TypeFor[MKey]()},
		mirror.Struct{C: "sv_keys", Go: reflect.TypeFor[index]()},
	)
}
