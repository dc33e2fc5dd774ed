package qpair

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/nvme"
)

func open(t rapid.TB, m Memory) (*Host, *Controller) {
	controller, err := NewController(m, 7, func() {})
	if err != nil {
		t.Fatal(err)
	}
	host, err := NewHost(m, func() {})
	if err != nil {
		t.Fatal(err)
	}
	return host, controller
}

func TestEveryCommandCompletesOnceInAnyInterleaving(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := Carve(make([]byte, Size(6)), 6)
		m.Submissions = m.Submissions[:nvme.CommandSize*rapid.IntRange(2, 6).Draw(t, "submissions")]
		m.Completions = m.Completions[:nvme.CompletionSize*rapid.IntRange(2, 6).Draw(t, "completions")]
		host, controller := open(t, m)
		defer func() { host.Close(); controller.Close() }()
		var submitted, fetched uint16
		var running, completed []uint16
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 4), 200, 200).Draw(t, "steps") {
			var command nvme.Command
			idle := submitted == fetched && len(running)+len(completed) == 0
			switch {
			case step == 0:
				if ok, err := host.Submit(&nvme.Command{ID: submitted}); ok {
					submitted++
				} else if outstanding := int(submitted-fetched) + len(running) + len(completed); err != nil || outstanding < host.Capacity() {
					t.Fatalf("refused with %d outstanding: %v", outstanding, err)
				}
				if err := host.Ring(); err != nil {
					t.Fatal(err)
				}
			case step == 1:
				want := fetched != submitted && len(running)+len(completed) < controller.Capacity()
				if got := controller.Fetch(&command); got != want || got && command.ID != fetched {
					t.Fatalf("fetched %v, command %d", got, command.ID)
				} else if got {
					running = append(running, fetched)
					fetched = fetched + 1
				}
			case step == 2 && len(running) > 0:
				i := rapid.IntRange(0, len(running)-1).Draw(t, "which")
				controller.Complete(running[i], nvme.InvalidField)
				completed = append(completed, running[i])
				running = slices.Delete(running, i, i+1)
			case step == 3:
				got, found, err := host.Poll()
				if err != nil || found != (len(completed) > 0) || found && (got.ID != completed[0] || got.SQID != 7 || got.Status() != nvme.InvalidField) {
					t.Fatalf("got %+v, %v, %v; want the first of %v", got, found, err, completed)
				} else if found {
					completed = completed[1:]
				}
			case step == 4 && idle:
				host.Close()
				var err error
				if host, err = NewHost(m, func() {}); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}

func TestBadMemoryIsRefused(t *testing.T) {
	for name, spoil := range map[string]func(*Memory){
		"one entry":       func(m *Memory) { m.Submissions = m.Submissions[:64] },
		"part of one":     func(m *Memory) { m.Completions = m.Completions[:40] },
		"misaligned":      func(m *Memory) { m.Completions = m.Completions[1:33] },
		"absent doorbell": func(m *Memory) { m.SubmissionTail = nil },
		"shared doorbell": func(m *Memory) { m.SubmissionTail = m.CompletionHead },
	} {
		m := Carve(make([]byte, Size(4)), 4)
		spoil(&m)
		if !errors.Is(m.Validate(), syscall.EINVAL) {
			t.Errorf("%s: %v", name, m.Validate())
		}
	}
}

func TestQueuePairHasOneOfEachEnd(t *testing.T) {
	m := Carve(make([]byte, Size(4)), 4)
	host, controller := open(t, m)
	defer host.Close()
	defer controller.Close()
	_, hostErr := NewHost(m, func() {})
	_, controllerErr := NewController(m, 1, func() {})
	if !errors.Is(hostErr, syscall.EBUSY) || !errors.Is(controllerErr, syscall.EBUSY) {
		t.Fatal(hostErr, controllerErr)
	}
}

func TestDoorbellPastTheEndFailsTheController(t *testing.T) {
	m := Carve(make([]byte, Size(4)), 4)
	host, controller := open(t, m)
	defer host.Close()
	defer controller.Close()
	m.SubmissionTail[0] = 4
	if controller.Fetch(new(nvme.Command)) || !errors.Is(host.Ring(), ErrFailed) {
		t.Fatal("the controller carried on")
	}
}

func TestUnreadableQueueIsAnErrorNotACrash(t *testing.T) {
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(page) }()
	host, controller := open(t, Carve(page, 4))
	defer host.Close()
	defer controller.Close()
	if err := unix.Mprotect(page, unix.PROT_NONE); err != nil {
		t.Fatal(err)
	}
	_, submitErr := host.Submit(new(nvme.Command))
	_, _, pollErr := host.Poll()
	if !errors.Is(submitErr, dma.ErrFault) || !errors.Is(pollErr, dma.ErrFault) || controller.Fetch(new(nvme.Command)) || !controller.Failed() {
		t.Fatal(submitErr, pollErr)
	}
}
