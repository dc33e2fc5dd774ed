package nvmf

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/softverbs/softverbs/internal/nvme"
)

// session is the host's association with one controller. It ends with the loss of any queue.
type session struct {
	endpoint
	subsystem string
	admin     *hostQueue
	queues    []*hostQueue
	// idle holds the I/O queues that nobody is using.
	idle       chan *hostQueue
	capability nvme.CAP
	identity   nvme.IdentifyController

	ctx context.Context
	end context.CancelCauseFunc
	// closed is closed once everything is freed.
	closed chan struct{}
}

// statusPoll is how often a host asks whether a controller is ready, or has shut down.
const statusPoll = 2 * time.Millisecond

// connectAdmin returns a session with an enabled controller, and no I/O queues.
func (e endpoint) connectAdmin(ctx context.Context, subsystem string) (*session, error) {
	admin, err := dialQueue(ctx, e.device, e.address, 0, 0, adminEntries)
	if err != nil {
		return nil, err
	}
	s := &session{endpoint: e, subsystem: subsystem, admin: admin}
	if err := s.enable(ctx); err != nil {
		admin.free()
		return nil, err
	}
	return s, nil
}

func (s *session) connect(ctx context.Context, q *hostQueue, id, controller uint16) (uint64, error) {
	asked := nvme.Connect{QueueID: id, Entries: len(q.slots) + 1}
	if id == 0 && s.subsystem != nvme.DiscoveryNQN {
		asked.KeepAliveMillis = uint32(s.options.Timeout.Milliseconds())
	}
	data := nvme.ConnectData{HostID: s.hostID, ControllerID: controller, Subsystem: nvme.MakeNQN(s.subsystem), Host: nvme.MakeNQN(s.options.HostNQN)}
	result, err := q.call(ctx, asked.Command(), nvme.Bytes(&data))
	if status, refused := errors.AsType[Status](err); refused {
		err = fmt.Errorf("%s refused host %s for subsystem %s: %w", s.address, s.options.HostNQN, s.subsystem, connectError(nvme.Status(status), result))
	}
	return result, err
}

func (s *session) enable(ctx context.Context) error {
	if _, err := s.connect(ctx, s.admin, 0, nvme.AnyController); err != nil {
		return err
	}
	capability, err := s.admin.call(ctx, nvme.GetProperty(nvme.PropertyCAP), nil)
	s.capability = nvme.CAP(capability)
	if err == nil {
		err = s.configure(ctx, 0, nvme.CSTSReady, nvme.CSTSReady)
	}
	if err == nil {
		_, err = s.admin.call(ctx, nvme.Identify(nvme.CNSController, 0), nvme.Bytes(&s.identity))
	}
	if err != nil {
		return fmt.Errorf("enable the controller: %w", err)
	}
	return nil
}

// configure enables the controller, with more bits, and waits until its status has a value.
func (s *session) configure(ctx context.Context, bits, mask, want uint64) error {
	_, err := s.admin.call(ctx, nvme.SetProperty(nvme.PropertyCC, nvme.CCEnable|nvme.CCStandardSizes|bits), nil)
	for status := uint64(0); err == nil; time.Sleep(statusPoll) {
		status, err = s.admin.call(ctx, nvme.GetProperty(nvme.PropertyCSTS), nil)
		switch {
		case status&nvme.CSTSFatal != 0:
			return errors.New("the controller reports a fatal error")
		case err == nil && status&mask == want:
			return nil
		case err == nil:
			err = context.Cause(ctx)
		}
	}
	return err
}

func (s *session) connectQueues(ctx context.Context) error {
	granted, err := s.admin.call(ctx, nvme.SetFeature(nvme.FeatureQueues, nvme.QueueCounts(s.options.Queues)), nil)
	if err != nil {
		return fmt.Errorf("ask for I/O queues: %w", err)
	}
	entries := min(s.options.QueueDepth+1, s.capability.MaxEntries())
	if most := int(s.identity.MaxCommands); most > 0 {
		entries = min(entries, most)
	}
	count := min(s.options.Queues, nvme.QueuePairs(uint32(granted)))
	s.idle = make(chan *hostQueue, count)
	for id := uint16(1); int(id) <= count; id++ {
		q, err := dialQueue(ctx, s.device, s.address, id, s.identity.ControllerID, max(entries, 2))
		if err != nil {
			return err
		}
		s.queues = append(s.queues, q)
		s.idle <- q
		if _, err := s.connect(ctx, q, id, s.identity.ControllerID); err != nil {
			return err
		}
		if id := &s.identity; id.SGLSupport&nvme.HasInCapsule != 0 && id.DataOffset16 == 0 && s.device.Capabilities().MaxSGEs > 1 {
			q.inCapsule = int(id.CommandCapsule16)*16 - nvme.CommandSize
		}
	}
	return nil
}

// maxTransfer returns the most bytes in one command.
func (s *session) maxTransfer() int {
	const most = 1 << 20
	if shift := s.identity.MaxTransferShift; shift > 0 && shift < 16 {
		return min(s.capability.MinPageSize()<<shift, most)
	}
	return most
}

// start hands the admin queue to a goroutine, which frees the session when it ends.
func (s *session) start() {
	s.ctx, s.end = context.WithCancelCause(context.Background())
	s.closed = make(chan struct{})
	go func() {
		defer close(s.closed)
		s.end(s.keepAlive())
		if errors.Is(context.Cause(s.ctx), errHostClosed) {
			s.shutDown()
		}
		s.free()
	}()
}

// keepAlive returns why the session must end. It also watches for I/O that has stopped.
func (s *session) keepAlive() error {
	const checksPerTimeout = 4
	timeout := s.options.Timeout
	ticker := time.NewTicker(timeout / checksPerTimeout)
	defer ticker.Stop()
	pulses := make([]uint64, len(s.queues))
	stalledChecks := make([]int, len(s.queues))
	for {
		select {
		case <-s.ctx.Done():
			return nil
		case <-ticker.C:
		}
		ctx, cancel := context.WithTimeout(s.ctx, timeout)
		_, err := s.admin.call(ctx, nvme.NewCommand(nvme.OpKeepAlive, 0), nil)
		cancel()
		if err != nil {
			return fmt.Errorf("keep-alive: %w", err)
		}
		for i, q := range s.queues {
			if pulse := q.pulse.Load(); pulse != pulses[i] || pulse%2 == 0 {
				pulses[i] = pulse
				stalledChecks[i] = 0
				continue
			}
			stalledChecks[i]++
			if stalledChecks[i] == checksPerTimeout {
				return fmt.Errorf("the target completed no command for %v", timeout)
			}
		}
	}
}

// shutDown asks the controller to shut down. A failure is harmless, since whatever had to be durable
// has been flushed.
func (s *session) shutDown() {
	const shutdownTimeout = 5 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), min(shutdownTimeout, s.options.Timeout))
	defer cancel()
	_ = s.configure(ctx, nvme.CCShutdownNormal, nvme.CSTSShutdown, nvme.CSTSShutdownComplete)
}

// free disconnects the queues, waits until their users have given them back, and frees them.
func (s *session) free() {
	for _, q := range s.queues {
		q.disconnect()
	}
	for range s.queues {
		(<-s.idle).free()
	}
	s.admin.free()
}
