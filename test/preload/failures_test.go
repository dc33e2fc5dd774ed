package preload

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func failing(failures string) string {
	return "--faults fail=" + strings.Join(strings.Fields(failures), ",fail=")
}

func TestCallsFailOnRequest(t *testing.T) {
	compile(t, "failures.c").run(
		cCase{name: "third_registration", flags: failing("ibv_reg_mr:3:EFAULT"), says: []string{"injected fail=ibv_reg_mr:3:EFAULT"}},
		cCase{name: "careful", flags: failing("ibv_reg_mr") + ",fail-in=another"},
		cCase{name: "careful", flags: failing("ibv_reg_mr") + ",fail-in=careful", status: 1, says: []string{"Cannot allocate memory"}},
		cCase{name: "each_convention", says: []string{"injected"}, flags: "--profile rxe " + failing(`ibv_get_device_list ibv_open_device ibv_create_cq
			ibv_post_recv ibv_post_send ibv_poll_cq request:2:GENERAL_ERR ibv_dereg_mr rdma_get_cm_event rdma_bind_addr`)},
		cCase{name: "each_event", says: []string{"injected"}, flags: failing(`rdma_resolve_addr:ADDR_ERROR rdma_resolve_route:ROUTE_ERROR
			rdma_connect:1:REJECTED rdma_connect:2:UNREACHABLE rdma_accept:UNREACHABLE`)},
	)
}

func TestASweepListsHangsAndMisuseAndNothingElse(t *testing.T) {
	p := compile(t, "failures.c")
	const sweep = "check --sweep"
	p.run(
		cCase{name: "careful", command: sweep, says: []string{"0 of 11 runs"}},
		cCase{name: "unchecked_post", command: sweep, flags: "--timeout 3s", status: 66, says: []string{"hangs when ibv_post_send fails", "1 of 10 runs"}},
		cCase{name: "double_destroy", command: sweep, status: 66, says: []string{"misuses an object when ibv_alloc_pd fails", "destroyed-object", "1 of 4 runs"}},
		cCase{name: "no_such_case", command: sweep, status: 2, says: []string{"even without a failure", "there is no such case"}},
	)
	// Each process of a script gets its own failures, though both make the same calls.
	_, output := shell(t, fmt.Sprintf(`softverbs check --sweep -- sh -c "'%[1]s' careful && '%[1]s' double_destroy"`, p.path))
	if !strings.Contains(output, "fail=ibv_alloc_pd:1:ENOMEM,fail-in=double_destroy") || !strings.Contains(output, "1 of 15 runs") {
		t.Error(output)
	}
}

func TestASweepFindsTheUncheckedExamplesMistakeAndSaysHowToRepeatIt(t *testing.T) {
	example := compile(t, filepath.Join("..", repository, "examples/c/unchecked.c"))
	status, output := shell(t, fmt.Sprintf("softverbs check --sweep --profile cx7 -- '%s'", example.path))
	found := regexp.MustCompile(`(?s)crashes .* when ibv_reg_mr fails.*unchecked.c:28.*To repeat it:\n(.*?)\n.*1 of 6 runs`).FindStringSubmatch(output)
	if status != 66 || found == nil {
		t.Fatalf("status %d\n%s", status, output)
	}
	if status, output := shell(t, found[1]); status != 139 {
		t.Errorf("%s: status %d\n%s", found[1], status, output)
	}
}
