package rdmatest_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

// recorder stands for the testing.T of a test that fails.
type recorder struct {
	testing.TB
	output strings.Builder
	failed bool
}

func (r *recorder) Failed() bool                    { return r.failed }
func (r *recorder) Logf(format string, args ...any) { fmt.Fprintf(&r.output, format+"\n", args...) }
func (r *recorder) Errorf(format string, args ...any) {
	r.Logf(format, args...)
	r.failed = true
}
func (r *recorder) Fatal(args ...any) { r.Fatalf("%s", fmt.Sprint(args...)) }
func (r *recorder) Fatalf(format string, args ...any) {
	r.Logf(format, args...)
	r.failed = true
	runtime.Goexit()
}

func failure(t *testing.T, options rdmatest.Options, body func(testing.TB, *rdmatest.Fabric)) string {
	r, done := &recorder{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		rdmatest.Run(r, options, func(f *rdmatest.Fabric) { body(r, f) })
	}()
	<-done
	return r.output.String()
}

func TestAFailurePrintsTheSeedThatReplaysIt(t *testing.T) {
	t.Setenv("SOFTVERBS_SEED", "")
	body := func(t testing.TB, f *rdmatest.Fabric) {
		server := f.NewHost(rdmatest.HostOptions{})
		conn, _, remote := connect(f, server, make([]byte, 8), 0)
		for range 20 {
			must.Do(conn.Do(ctx, rdma.WriteInline([]byte{1}, remote)))
		}
		server.Go(func() { t.Fatal("key ", remote.Key) })()
	}
	options := rdmatest.Options{Faults: rdmatest.Faults{Loss: 0.1}}
	first := failure(t, options, body)
	_, seed, found := strings.Cut(strings.TrimSpace(first), "replay with SOFTVERBS_SEED=")
	if !found || failure(t, options, body) == first {
		t.Fatalf("no seed, or the same one twice: %s", first)
	}
	t.Setenv("SOFTVERBS_SEED", seed)
	if again := failure(t, options, body); again != first {
		t.Fatalf("the replay gave\n%swhere the first run gave\n%s", again, first)
	}
}

func TestAHangFailsAtOnceInRealTime(t *testing.T) {
	for want, body := range map[string]func(testing.TB, *rdmatest.Fabric){
		"deadlock": func(_ testing.TB, f *rdmatest.Fabric) {
			must.Get(must.Get(f.NewHost(rdmatest.HostOptions{}).Device().NewCQ(1)).Wait(ctx))
		},
		"time limit": func(_ testing.TB, f *rdmatest.Fabric) {
			for cq := must.Get(f.NewHost(rdmatest.HostOptions{}).Device().NewCQ(1)); ; {
				must.Get(cq.Poll(make([]rdma.Completion, 1)))
			}
		},
	} {
		if got := failure(t, rdmatest.Options{TimeLimit: time.Minute}, body); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestImpossibleOptionsSayWhatToGive(t *testing.T) {
	for want, body := range map[string]func(testing.TB, *rdmatest.Fabric){
		"0.05 for 5%":  func(_ testing.TB, f *rdmatest.Fabric) { f.SetFaults(rdmatest.Faults{Loss: 5}) },
		"2048 or 4096": func(_ testing.TB, f *rdmatest.Fabric) { f.NewHost(rdmatest.HostOptions{MTU: 1500}) },
	} {
		if got := failure(t, rdmatest.Options{}, body); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAConnectionOutlastsAShortPartition(t *testing.T) {
	rdmatest.Run(t, rdmatest.Options{}, func(f *rdmatest.Fabric) {
		server, client := f.NewHost(rdmatest.HostOptions{}), f.NewHost(rdmatest.HostOptions{})
		listener := must.Get(server.Device().Listen(1))
		server.Go(func() { must.Get(must.Get(listener.Accept(ctx, rdma.ConnOptions{})).Receive(ctx)) })
		conn := must.Get(client.Device().Dial(ctx, listener.Addr().String(), rdma.ConnOptions{}))
		f.Partition(server, client)
		f.Go(func() { f.Sleep(time.Second); f.Heal() })
		must.Do(conn.Do(ctx, rdma.SendInline(nil)))
		if f.Now() < time.Second {
			t.Fatalf("the SEND crossed the partition at %v", f.Now())
		}
	})
}

func TestACrashedHostFallsSilentAndCanRestart(t *testing.T) {
	rdmatest.Run(t, rdmatest.Options{}, func(f *rdmatest.Fabric) {
		server := f.NewHost(rdmatest.HostOptions{})
		conn, served, remote := connect(f, server, make([]byte, 8), 0)
		var story []string
		ended := server.Go(func() {
			defer func() { story = append(story, "deferred"); must.Do(served.Close()) }()
			_ = served.Wait(ctx)
			story = append(story, "went on")
		})
		f.Sleep(time.Millisecond)
		server.Crash()
		ended()
		if err := conn.Do(ctx, rdma.WriteInline([]byte{1}, remote)); !errors.Is(err, rdma.Flushed) || f.Now() < time.Second || fmt.Sprint(story) != "[deferred]" {
			t.Fatalf("at %v: %v, %v", f.Now(), err, story)
		}
		conn, _, remote = connect(f, f.NewHost(rdmatest.HostOptions{Addr: server.Addr()}), make([]byte, 8), 0)
		must.Do(conn.Do(ctx, rdma.WriteInline([]byte{1}, remote)))
	})
}
