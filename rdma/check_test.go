package rdma

import (
	"errors"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func TestCheckIsToldOfAMistakeWithItsLine(t *testing.T) {
	var findings []Finding
	d := must.Get(Open(Options{UDPPort: local.UDPPort(t), Check: func(f Finding) { findings = append(findings, f) }}))
	listener := must.Get(d.Listen(0))
	conn := reach(t, d, listener, "127.0.0.1")
	buffer := must.Get(conn.Register(make([]byte, 8), LocalWrite|RemoteWrite))
	remote := buffer.Remote()
	remote.Key++
	if err := conn.Do(limited(t), Write(buffer.All(), remote)); !errors.Is(err, RemoteAccessError) {
		t.Fatal("a WRITE with a wrong key gave", err)
	}
	must.Do(d.Close())
	for _, f := range findings {
		if f.Kind == "failed-request" && !f.Warning && strings.Contains(f.Report, "check_test.go:20") {
			return
		}
	}
	t.Errorf("the findings lack the failed WRITE: %+v", findings)
}
