//go:build cgo

package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/check"
	"github.com/softverbs/softverbs/internal/sys/fds"
)

// widenArmGap gives a completion time to come between the program's last poll and its arm. The caller has no lock.
func (q *completionQueue) widenArmGap() {
	const step = 50 * time.Microsecond
	for end := time.Now().Add(checker.ArmDelay(q.cq)); q.cq.Len() == 0 && time.Now().Before(end); {
		if shard := q.dev().BeginPoll(&q.home, q.cq); shard != nil {
			shard.UnlockQuietly()
			return
		}
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(step))), nil) // The loop goes by the clock.
	}
}

func (q *completionQueue) checkArm(solicitedOnly bool) {
	thread := unix.Gettid()
	checker.Arming(q.cq, check.Arm{
		SolicitedOnly: solicitedOnly, RaisesEvent: q.dev().caps.Behavior.EventOnArm,
		Asleep: func() bool { return waitsForDescriptor(thread) },
	})
}

// checkWait is called as a thread goes to sleep on the channel.
func (ch *completionChannel) checkWait() {
	for _, q := range ch.queues {
		checker.Awaiting(q.cq)
	}
}

// waitsForDescriptor says whether a thread of this process is in a system call that waits for one.
func waitsForDescriptor(thread int) bool {
	file, err := fds.OpenFile(fmt.Sprintf("/proc/self/task/%d/syscall", thread), os.O_RDONLY, 0)
	if err != nil {
		return false
	}
	defer func() { _ = fds.CloseFile(file) }()
	state, _ := io.ReadAll(file)
	var call int
	_, err = fmt.Sscan(string(state), &call)
	return err == nil && slices.Contains(waitingCalls, call)
}
