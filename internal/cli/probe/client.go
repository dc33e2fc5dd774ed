package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/cli/reject"
	"github.com/softverbs/softverbs/rdma"
)

// Verdict is how a trial ended.
type Verdict string

// The verdicts.
const (
	Executed       Verdict = "executed"        // and the bytes on both sides are right
	Refused        Verdict = "refused"         // by the responder
	NotRegistrable Verdict = "not-registrable" // the responder can't grant the right, and refuses without it
	NotPostable    Verdict = "not-postable"    // this side's device can't send it
	Failed         Verdict = "failed"          // no answer, or wrong bytes
)

// Words returns the verdicts and the trials' names, which scripts compare results with.
func Words() []string {
	words := []string{string(Executed), string(Refused), string(NotRegistrable), string(NotPostable), string(Failed)}
	for _, t := range trials {
		words = append(words, t.name)
	}
	return words
}

// Result is the outcome of one trial.
type Result struct {
	Operation string  `json:"op"`
	Verdict   Verdict `json:"result"`
	// Status is the completion status of a request that was posted and did not succeed.
	Status string `json:"status,omitempty"`
	// Errno is why the responder could not register memory with the right.
	Errno  string `json:"errno,omitempty"`
	Detail string `json:"detail"`
}

// trialTime bounds either side's wait for the other.
const trialTime = 30 * time.Second

// Run tries every operation on the server at "host:port".
func Run(ctx context.Context, device *rdma.Device, server string) (results []Result, err error) {
	for i := range trials {
		result, err := try(ctx, device, server, i)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, ctx.Err()
}

func try(ctx context.Context, device *rdma.Device, server string, index int) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, trialTime)
	defer cancel()
	conn, err := device.Dial(ctx, server, rdma.ConnOptions{PrivateData: encode(hello{magic, uint8(index)})})
	if err != nil {
		return Result{}, reject.Explain(server, err)
	}
	defer conn.Close()
	var w welcome
	if !decode(conn.PrivateData(), &w) || w.Magic != magic {
		return Result{}, fmt.Errorf("%s is not a probe server: run 'softverbs probe --listen ADDR' there, or examples/probe", server)
	}
	t := trials[index]
	local := clientData()
	answer := make([]byte, reportSize)
	localRegion, err := conn.Register(local[:], rdma.LocalWrite)
	if err != nil {
		return Result{}, err
	}
	answerRegion, err := conn.Register(answer, rdma.LocalWrite)
	if err != nil {
		return Result{}, err
	}

	r := Result{Operation: t.name, Errno: errnoName(syscall.Errno(w.Errno))}
	if err := conn.Do(ctx, t.requests(localRegion.All(), w)...); err != nil {
		// The connection is still sound, so nothing was sent.
		if conn.Err() == nil {
			_ = fetchReport(ctx, conn, answerRegion) // The report is fetched only to let the server go on.
			return r.with(NotPostable, "here: %v", err), nil
		}
		return r.unsuccessful(err), nil
	}
	if err := fetchReport(ctx, conn, answerRegion); err != nil {
		return r.with(Failed, "it completed, but the server sent no report: %v", err), nil
	}
	return r.judge(t, local, answer), nil
}

func errnoName(errno syscall.Errno) string {
	switch errno {
	case 0:
		return ""
	case syscall.EOPNOTSUPP:
		return "EOPNOTSUPP" // The verbs' manual pages spell ENOTSUP this way.
	}
	return cmp.Or(unix.ErrnoName(errno), errno.Error())
}

func fetchReport(ctx context.Context, conn *rdma.Conn, into *rdma.Region) error {
	if err := conn.Do(ctx, rdma.Send(rdma.Buffer{})); err != nil {
		return err
	}
	_, err := conn.Receive(ctx, into.All())
	return err
}

func (r Result) with(verdict Verdict, format string, args ...any) Result {
	r.Verdict = verdict
	r.Detail = fmt.Sprintf(format, args...)
	return r
}

func (r Result) unsuccessful(err error) Result {
	status, completed := errors.AsType[rdma.Status](err)
	if completed {
		r.Status = status.Error()
	}
	switch {
	case status != rdma.RemoteInvalidRequest && status != rdma.RemoteAccessError && status != rdma.RemoteOperationError:
		return r.with(Failed, "%v", err)
	case r.Errno != "":
		return r.with(NotRegistrable, "there: %s; tried without the right: %s", r.Errno, r.Status)
	}
	return r.with(Refused, "%s", r.Status)
}

func (r Result) judge(t trial, local [memorySize]byte, answer []byte) Result {
	var got report
	decode(answer, &got)
	switch wantLocal, want := t.outcome(); {
	case got.Memory != want.Memory:
		return r.with(Failed, "it completed, but left wrong bytes there")
	case local != wantLocal:
		return r.with(Failed, "it completed, but left wrong bytes here")
	case got != want:
		return r.with(Failed, "it completed, but arrived with length %d and immediate %#x", got.Length, got.Immediate)
	case r.Errno != "":
		return r.with(Executed, "bytes checked, although the right could not be registered (%s)", r.Errno)
	}
	return r.with(Executed, "bytes checked")
}
