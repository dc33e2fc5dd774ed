package shm

import (
	"reflect"
	"testing"

	"github.com/softverbs/softverbs/test/mirror"
)

func TestTheFastPathInCSeesTheSameLayout(t *testing.T) {
	mirror.Check(t, map[string]int{
		"SV_RING_CAPACITY": capacity, "SV_LINE": line, "SV_RECORD_PREFIX": prefixSize, "SV_SHORT_PAYLOAD": shortPayload,
		"SV_RING_RESERVE": reserve, "SV_RELEASE_BYTES": releaseBytes, "SV_CARRIES_ACK": int(carriesAck),
	},
		mirror.Struct{C: "sv_ring_control", Go: reflect.TypeFor[control]()},
		mirror.Struct{C: "sv_record", Go: reflect.TypeFor[record](), Whole: true},
		mirror.Struct{C: "sv_ring", Go: reflect.TypeFor[ring](), Whole: true},
		mirror.Struct{C: "sv_writer", Go: reflect.TypeFor[writer]()},
		mirror.Struct{C: "sv_reader", Go: reflect.TypeFor[reader]()},
		mirror.Struct{C: "sv_link", Go: reflect.TypeFor[Link]()},
	)
}
