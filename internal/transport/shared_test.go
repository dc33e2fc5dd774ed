package transport

import (
	"reflect"
	"testing"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/test/mirror"
)

func TestTheFastPathInCSeesTheSameLayout(t *testing.T) {
	mirror.Check(t, map[string]int{"SV_SHARED_QPS": sharedQPs, "SV_PACKET_OVERHEAD": link.PacketOverhead, "SV_MAX_UNACKED": maxUnacked},
		mirror.Struct{C: "sv_sge", Go: reflect.TypeFor[SGE](), Whole: true},
		mirror.Struct{C: "sv_work_request", Go: reflect.TypeFor[WorkRequest](), Whole: true},
		mirror.Struct{C: "sv_send_entry", Go: reflect.TypeFor[sendEntry](), Whole: true},
		mirror.Struct{C: "sv_qp_sizes", Go: reflect.TypeFor[QPSizes](), Whole: true},
		mirror.Struct{C: "sv_send_queue", Go: reflect.TypeFor[sendQueue]()},
		mirror.Struct{C: "sv_requester", Go: reflect.TypeFor[requester]()},
		mirror.Struct{C: "sv_responder", Go: reflect.TypeFor[responder]()},
		mirror.Struct{C: "sv_completion_entry", Go: reflect.TypeFor[Completion](), Whole: true},
		mirror.Struct{C: "sv_completion_queue", Go: reflect.TypeFor[CQ]()},
		mirror.Struct{C: "sv_queue_pair", Go: reflect.TypeFor[sharedQP]()},
		mirror.Struct{C: "sv_nic", Go: reflect.TypeFor[sharedNIC]()},
	)
}
