package durablelog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/softverbs/softverbs/internal/cli/reject"
	"github.com/softverbs/softverbs/rdma"
)

const (
	maxClients = 10_000
	// writerAckTimeout is the ACK timeout. It gives a writer about a second to show that it is alive.
	writerAckTimeout = 64 * time.Millisecond
)

// lacks says why a device can take no part in an append, or returns "".
func lacks(c rdma.Capabilities) string {
	var what string
	switch {
	case !c.FlushPersistent && c.FlushGlobal:
		what = "FLUSH for global visibility only"
	case !c.FlushPersistent:
		what = "no FLUSH"
	case !c.AtomicWrite:
		what = "no ATOMIC WRITE"
	default:
		return ""
	}
	return fmt.Sprintf("its device has %s (profile %s)", what, c.Profile)
}

// CanPersist returns nil if a server on this device takes writers, and else what it tells them.
func CanPersist(device *rdma.Device) error {
	if lack := lacks(device.Capabilities()); lack != "" {
		return notDurableError(cantPersist + ": " + lack)
	}
	return nil
}

type server struct {
	device *rdma.Device
	memory []byte
	header []byte
	// blocks is memory again, as writers of whole blocks reach it.
	blocks      []byte
	afterWriter func()
	// checkFile fails if the file can take no more appends.
	checkFile func() error
	clients   atomic.Int32
	writer    atomic.Pointer[lease]
}

// run exports the log, until the context ends. Each client gets a goroutine from start. Those end
// soon after run; close the device before unmapping the memory.
func (s *server) run(ctx context.Context, listener *rdma.Listener, start func(func())) error {
	memory := s.memory
	r, err := NewReader(mapped(memory))
	if err != nil {
		return err
	}
	if r.header.size > uint64(len(memory)) {
		return cutShort(int64(len(memory)), r.header)
	}
	s.device = listener.Device()
	s.header = make([]byte, headerSize)
	if _, err := mapped(memory).ReadAt(s.header, 0); err != nil {
		return err
	}
	s.memory = memory[:r.header.size]
	s.blocks = s.blocks[:r.header.size]
	for {
		in, err := listener.Next(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case s.clients.Load() >= maxClients:
			reject.Send(in, fmt.Errorf("the log has %d clients already", maxClients))
			continue
		}
		s.clients.Add(1)
		start(func() {
			defer s.clients.Add(-1)
			if err := s.serve(ctx, in); err != nil {
				reject.Send(in, err)
			}
		})
	}
}

func cutShort(size int64, h header) error {
	return damaged("it has been cut short, to %d of its %d bytes", size, h.size)
}

func (s *server) serve(ctx context.Context, in *rdma.Incoming) error {
	l := new(lease)
	access := rdma.RemoteRead
	defer s.revoke(l)
	switch string(bytes.TrimRight(in.PrivateData(), "\x00")) {
	case readerHello:
	case writerHello:
		if err := s.claimWriter(ctx, l); err != nil {
			return err
		}
		defer func() {
			s.revoke(l)
			s.afterWriter()
		}()
		access |= rdma.LocalWrite | rdma.RemoteWrite | rdma.FlushPersistent
	default:
		return errors.New("it is a 'softverbs log serve', and takes only 'softverbs log append' and 'log read'")
	}
	conn, err := s.grant(ctx, in, l, access)
	if err == nil {
		_ = conn.Wait(ctx) // The lease ends with the connection, however that ends.
	}
	return err
}

// lease is all that lets one client reach the log: a domain, keys and a QP, shared with no other.
type lease struct {
	pd      *rdma.PD
	regions []*rdma.Region
	// conn is set last, so whoever sees it may use the fields above.
	conn    atomic.Pointer[rdma.Conn]
	revoked sync.Once
}

func (s *server) grant(ctx context.Context, in *rdma.Incoming, l *lease, access rdma.Access) (conn *rdma.Conn, err error) {
	l.pd, err = s.device.NewPD()
	if err != nil {
		return nil, err
	}
	privateData, err := l.appendKey(bytes.Clone(s.header), s.memory, access)
	if err == nil && access&rdma.RemoteWrite != 0 {
		privateData, err = l.appendKey(privateData, s.blocks, rdma.LocalWrite|rdma.RemoteWrite)
	}
	if err != nil {
		return nil, err
	}
	conn, err = in.Accept(ctx, rdma.ConnOptions{
		PD: l.pd, PrivateData: privateData,
		QueueSizes: rdma.QueueSizes{SendDepth: 4, ReceiveDepth: 1}, Tuning: rdma.Tuning{AckTimeout: writerAckTimeout},
	})
	l.conn.Store(conn)
	return conn, err
}

// appendKey registers the log, and appends its key to the accept's private data.
func (l *lease) appendKey(privateData, log []byte, access rdma.Access) ([]byte, error) {
	region, err := l.pd.Register(log[tailOffset:], access)
	if err != nil {
		return nil, err
	}
	l.regions = append(l.regions, region)
	return region.Remote().AppendBinary(privateData)
}

// revoke makes way for the next writer only when nothing is left of this one.
func (s *server) revoke(l *lease) {
	l.revoked.Do(func() {
		// In this order none is in use, so none fails.
		if conn := l.conn.Load(); conn != nil {
			_ = conn.Close()
		}
		for _, region := range l.regions {
			_ = region.Close()
		}
		if l.pd != nil {
			_ = l.pd.Close()
		}
		s.writer.CompareAndSwap(l, nil)
	})
}

// claimWriter replaces a writer whose device doesn't answer an empty WRITE.
func (s *server) claimWriter(ctx context.Context, l *lease) error {
	if err := CanPersist(s.device); err != nil {
		return err
	}
	// The FLUSH would fail too, but it can't tell the writer why.
	if err := s.checkFile(); err != nil {
		return err
	}
	if holder := s.writer.Load(); holder != nil {
		if conn := holder.conn.Load(); conn != nil && conn.Do(ctx, rdma.Write(rdma.Buffer{}, rdma.Remote{})) != nil {
			s.revoke(holder)
		}
	}
	if !s.writer.CompareAndSwap(nil, l) {
		return ErrBusy
	}
	return nil
}
