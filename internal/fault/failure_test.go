package fault

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/must"
)

func TestFailuresAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"ibv_reg_mr": "ibv_reg_mr:1:ENOMEM", "ibv_reg_mr:3": "ibv_reg_mr:3:ENOMEM", "IBV_REG_MR : 3+ : efault": "ibv_reg_mr:3+:EFAULT",
		"ibv_reg_mr:EOPNOTSUPP": "ibv_reg_mr:1:ENOTSUP", "request:5:IBV_WC_REM_ACCESS_ERR": "request:5:REM_ACCESS_ERR",
		"request": "request:1:RETRY_EXC_ERR", "rdma_connect:2:RDMA_CM_EVENT_REJECTED": "rdma_connect:2:REJECTED",
	} {
		if got, err := ParseFaults("fail=" + text); err != nil || got.Failures[0].String() != "fail="+want {
			t.Errorf("%q gave %v, %v", text, got.Failures, err)
		}
	}
	for text, says := range map[string]string{
		"fail=": "help faults", "fail=ibv_regmr": "help faults", "fail=ibv_reg_mr:0": "from 1", "fail=ibv_reg_mr:1:12": "such as ENOMEM",
		"fail=ibv_reg_mr:ENOMEM:3": "as in ibv_reg_mr:3:ENOMEM", "fail=ibv_reg_mr:1:REJECTED": "can't fail with", "fail=request:1:SUCCESS": "RETRY_EXC_ERR",
		"fail=rdma_connect:1:TIMEOUT": "REJECTED or UNREACHABLE", "fail-in=server": "needs fail",
	} {
		if _, err := ParseFaults(text); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want %q", text, err, says)
		}
	}
}

func FuzzParseFailure(f *testing.F) {
	for _, text := range []string{"ibv_reg_mr:3+:ENOMEM", "request:2:GENERAL_ERR", "rdma_accept:UNREACHABLE"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if failure, err := parseFailure(text); err == nil {
			if again, err := ParseFaults(failure.String()); err != nil || again.Failures[0] != failure {
				t.Fatalf("%q is %v, which reads back as %v, %v", text, failure, again.Failures, err)
			}
		}
	})
}

func TestOnlyTheNamedCallsOfTheNamedProcessFail(t *testing.T) {
	for selector, want := range map[string]string{"": "[2 4 5]", ",fail-in=fault.test": "[2 4 5]", ",fail-in=another": "[]"} {
		failer := must.Get(ParseFaults("fail=ibv_reg_mr:2,fail=ibv_reg_mr:4+,fail=ibv_alloc_pd:3" + selector)).NewFailer()
		var failed []uint64
		for range 5 {
			if n, failure := failer.Count("ibv_reg_mr"); failure != nil {
				failed = append(failed, n)
			}
		}
		if fmt.Sprint(failed) != want {
			t.Errorf("with %q, calls %v failed", selector, failed)
		}
	}
}

func TestTheNthRequestCompletesWithTheChosenStatus(t *testing.T) {
	l := faulty(t, "shm", "fail=request:3:REM_ACCESS_ERR")
	write := func(value byte) error { return l.do(rdma.WriteInline([]byte{value}, l.remote)) }
	must.Do(errors.Join(write(1), write(2)))
	if third, fourth := write(3), write(4); !errors.Is(third, rdma.RemoteAccessError) || !errors.Is(fourth, rdma.Flushed) || l.memory[0] != 2 {
		t.Errorf("the third gave %v, the fourth %v, and the memory holds %d", third, fourth, l.memory[0])
	}
}

// An entry point that is renamed would otherwise stop failing, in silence.
func TestEachCallHasAnEntryPoint(t *testing.T) {
	entries := must.Get(os.ReadFile("../preload/engine/entries.h"))
	for _, call := range Calls {
		names := call.entries
		if len(names) == 0 {
			names = []string{call.Name}
		}
		for _, name := range names {
			inShimAlone := name == "ibv_get_device_list" || name == "ibv_open_device" || name == "ibv_post_recv"
			if !inShimAlone && !regexp.MustCompile(`[( ]`+strings.TrimPrefix(name, "wait_")+`, \(`).Match(entries) || CallAt(name).Name != call.Name {
				t.Errorf("%s has no entry point %s", call.Name, name)
			}
		}
	}
}
