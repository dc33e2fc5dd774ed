package xrcd

import (
	"reflect"
	"testing"

	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/test/must"
)

// FuzzMessages checks that whatever decodes is the same after being encoded and decoded again.
func FuzzMessages(f *testing.F) {
	f.Add(encodeRequest(&transport.XRCRequest{Target: 1, Initiator: 2, MTU: 4096, Access: 3, Segmented: true, Packet: []byte("packet")}))
	f.Add(encodeResult(transport.XRCResult{Syndrome: 0x61, Found: 4, Data: []byte("cause")}))
	f.Add(control{Target: 5, Attributes: transport.Attributes{State: verbs.Init, MTU: 256}, Mask: verbs.SetState}.encode(opModify))
	f.Fuzz(func(t *testing.T, message []byte) {
		same := func(first, again any) {
			if !reflect.DeepEqual(first, again) {
				t.Errorf("%+v became %+v", first, again)
			}
		}
		if request, err := decodeRequest(message); err == nil {
			same(request, must.Get(decodeRequest(encodeRequest(request))))
		}
		if result, err := decodeResult(message); err == nil {
			same(result, must.Get(decodeResult(encodeResult(result))))
		}
		if c, err := decodeControl(message); err == nil {
			same(c, must.Get(decodeControl(c.encode(opQuery))))
		}
	})
}
