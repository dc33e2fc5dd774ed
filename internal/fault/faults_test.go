package fault

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/fault/netem"
)

func TestFaultsAsPeopleTypeThem(t *testing.T) {
	want := Faults{Rates: netem.Rates{Loss: 0.01, Reorder: 0.005, Delay: 2 * time.Millisecond}, Seed: 7, Relax: true}
	for _, text := range []string{"loss=1%,reorder=0.5%,delay=2ms,seed=7,relax-ordering=on", " Loss = 1 %, reorder=.5%, delay=2 ms, seed=7, relax-ordering, corrupt=0,\r\n"} {
		if got, err := ParseFaults(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
}

func TestBadFaultsSayWhatToType(t *testing.T) {
	for text, says := range map[string]string{
		"los=1%": "loss, port-down", "loss=1": "such as 0.5%", "loss=101%": "100%", "loss=NaN%": "100%", "loss=0,5%": "such as loss=0.5%",
		"loss=1% delay=2ms": "list with commas", "loss=1%;delay=2ms": "list with commas", "loss:1%": "NAME=VALUE",
		"delay=2": "2ms", "delay=-1s": "2ms", "qp-fail=0": "from 1", "loss=1%,loss=2%": "twice", "port-up=1s": "needs port-down", "relax-ordering=2": "on or off",
	} {
		if _, err := ParseFaults(text); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want %q", text, err, says)
		}
	}
}

func FuzzParseFaults(f *testing.F) {
	f.Add("loss=1%,delay=2ms,port-down=5,port-up=1s,relax-ordering=on")
	f.Fuzz(func(t *testing.T, text string) {
		got, _ := ParseFaults(text)
		if inRange := got.Loss >= 0 && got.Loss <= 1 && got.Delay >= 0 && got.Delay <= netem.MaxDelay; !inRange {
			t.Fatalf("%q gave %+v", text, got)
		}
	})
}

func TestRepeatsAreRateLimitedAndCounted(t *testing.T) {
	var out strings.Builder
	r, now := NewReporter(&out), time.Now()
	r.now = func() time.Time { return now }
	for i := range 100 {
		r.Report(fmt.Errorf("QP %#x", 0xaa+i))
	}
	r.Report(errors.New("another\nkind"))
	now = now.Add(time.Second)
	r.Report(errors.New("QP 0x1"))
	const want = "softverbs: QP 0xaa\nsoftverbs: QP 0xab\nsoftverbs: QP 0xac\nsoftverbs: another; kind\nsoftverbs: QP 0x1 (and 97 more like it)\n"
	if out.String() != want {
		t.Fatalf("got:\n%s", out.String())
	}
}
