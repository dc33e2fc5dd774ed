package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/softverbs/softverbs/internal/cli/reject"
	"github.com/softverbs/softverbs/internal/cli/scratch"
	"github.com/softverbs/softverbs/rdma"
)

const (
	maxVerdict = 256
	// maxMemory bounds what all runs together may ask of the peer.
	maxMemory = 6 << 30
	// A run, and each of its queue entries, is charged this much beyond its buffers.
	runCost, entryCost = 1 << 20, 512
)

var errEnded = errors.New("the run has ended")

type server struct {
	device *rdma.Device
	dir    string

	// mu guards memory and joining.
	mu     sync.Mutex
	memory int
	// joining takes the requests of a run's QPs, by its token.
	joining map[uint64]chan *rdma.Incoming
}

// Serve is the peer of any number of runs, until the context ends. Files for FLUSH go under dir, or
// if that is empty on any disk.
func Serve(ctx context.Context, listener *rdma.Listener, dir string) error {
	s := &server{device: listener.Device(), dir: dir, joining: map[uint64]chan *rdma.Incoming{}}
	var runs sync.WaitGroup
	defer runs.Wait()
	for {
		in, err := listener.Next(ctx)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		var h hello
		switch {
		case decode(in.PrivateData(), &h) != nil || h.Magic != magic:
			err = errors.New("it is a 'softverbs bench serve', and takes only 'softverbs bench' of the same version")
		case h.Token != 0:
			err = s.join(h.Token, in)
		default:
			runs.Go(func() {
				if err := s.serve(ctx, in, h); err != nil {
					// If the request was accepted already, the client learns of the failure by the disconnect.
					reject.Send(in, err)
				}
			})
		}
		if err != nil {
			reject.Send(in, err)
		}
	}
}

func (s *server) join(token uint64, in *rdma.Incoming) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case s.joining[token] <- in:
		return nil
	default:
		return errEnded
	}
}

// reserve charges a run to the server's memory, until the function that it returns is called.
func (s *server) reserve(spec Spec, token uint64, joining chan *rdma.Incoming) (leave func(), err error) {
	sizes := spec.queueSizes()
	cost := runCost + spec.memorySize() + spec.QPs*(sizes.SendDepth+sizes.ReceiveDepth)*entryCost
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.memory+cost > maxMemory {
		return nil, fmt.Errorf("its runs would need more than %d GiB of memory together", maxMemory>>30)
	}
	s.memory = s.memory + cost
	s.joining[token] = joining
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.memory -= cost
		delete(s.joining, token)
		if len(joining) > 0 {
			reject.Send(<-joining, errEnded)
		}
	}, nil
}

func (s *server) serve(ctx context.Context, in *rdma.Incoming, h hello) (err error) {
	e := new(endpoint)
	e.Spec, err = h.spec()
	if err != nil {
		return err
	}
	token := rand.Uint64() | 1
	joining := make(chan *rdma.Incoming, 1)
	leave, err := s.reserve(e.Spec, token, joining)
	if err != nil {
		return err
	}
	defer leave()
	defer e.close()
	if err := errors.Join(e.remote.UnmarshalBinary(h.Memory[:]), s.export(e)); err != nil {
		return err
	}
	control, err := in.Accept(ctx, rdma.ConnOptions{PrivateData: encode(welcome{token, encodeRemote(e.region)})})
	if err != nil {
		return err
	}
	defer control.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_ = control.Wait(ctx)
		cancel()
	}()
	for _, qp := range e.qps {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case in := <-joining:
			conn, err := in.Accept(ctx, rdma.ConnOptions{QP: qp})
			if err != nil {
				return err
			}
			e.later(conn.Close)
		}
	}
	return e.respond(ctx, control)
}

// export makes the memory and queues of a run.
func (s *server) export(e *endpoint) error {
	if e.Op == Flush {
		return s.exportFile(e)
	}
	var access rdma.Access
	switch e.Op {
	case Write:
		access = rdma.RemoteWrite
	case Read:
		access = rdma.RemoteRead
	case Atomic:
		access = rdma.RemoteAtomic
	}
	if err := e.open(s.device, -1, access); err != nil {
		return err
	}
	switch {
	case e.pingPong():
		e.fill(e.memory[e.stride():], measuredSeed)
	case e.Op == Read:
		e.fill(e.memory, measuredSeed)
	}
	if e.Op == Send {
		return e.postReceives()
	}
	return nil
}

// exportFile removes the file once it is registered, so that no way of ending leaves it behind.
func (s *server) exportFile(e *endpoint) error {
	file, remove, err := scratch.File(s.dir, int64(e.memorySize()))
	if err != nil {
		return err
	}
	defer remove()
	return e.open(s.device, int(file.Fd()), rdma.RemoteWrite|rdma.FlushPersistent)
}

// respond does the peer's part until the client's summary comes, and answers that.
func (e *endpoint) respond(ctx context.Context, control *rdma.Conn) error {
	message := make([]byte, maxVerdict)
	region, err := control.Register(message, rdma.LocalWrite)
	if err != nil {
		return err
	}
	working, stop := context.WithCancel(ctx)
	worked := make(chan error, 1)
	go func() {
		err := e.work(working)
		if err != nil && working.Err() == nil {
			_ = control.Close() // Without a disconnect the client would wait for ever.
		}
		worked <- err
	}()
	_, err = control.Receive(ctx, region.All())
	stop()
	verdict := <-worked
	var done summary
	if err = errors.Join(err, decode(message, &done)); err != nil {
		return err
	}
	if verdict == nil || errors.Is(verdict, context.Canceled) {
		verdict = e.verify(done)
	}
	length := 0
	if verdict != nil {
		length = copy(message, verdict.Error())
	}
	if err := control.Do(ctx, rdma.Send(region.Slice(0, length))); err != nil {
		return err
	}
	<-ctx.Done() // The client disconnects once it has read the verdict.
	return nil
}

func (e *endpoint) work(ctx context.Context) error {
	if e.pingPong() {
		return e.echo(ctx)
	}
	for e.Op == Send {
		n, err := e.cq.WaitBatch(ctx, e.completions[:])
		if err == nil {
			err = e.take(e.completions[:n])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *endpoint) verify(done summary) (err error) {
	for n := 1; n > 0; {
		n, err = e.poll()
		if err != nil {
			return err
		}
	}
	switch total := done.WarmUp + done.Measured; {
	case e.Op == Read:
		return nil
	case e.Op == Send && e.received != total:
		return fmt.Errorf("%d messages were sent, and %d arrived", total, e.received)
	case e.Op != Atomic:
		return e.check(e.memory, done.Measured)
	case binary.NativeEndian.Uint64(e.memory) != total:
		return fmt.Errorf("%d additions left the counter at %d", total, binary.NativeEndian.Uint64(e.memory))
	}
	return nil
}
