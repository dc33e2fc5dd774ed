package interop

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/lab"
	"github.com/softverbs/softverbs/test/must"
)

func (p *pair) disconnect(fromHere bool) {
	p.t.Helper()
	if fromHere {
		must.Do(p.conn.Close())
		p.expect("rxe's event", p.ask("event"), cmDisconnected)
		return
	}
	p.ask("disconnect")
	if err := p.conn.Wait(p.ctx); !errors.Is(err, syscall.ECONNRESET) {
		p.t.Fatalf("after rxe disconnected: %v", err)
	}
}

func TestRejectionsCarryTheirReasonAndData(t *testing.T) {
	const noListener, refused = 8, 28
	expectRejected := func(t *testing.T, err error, reason int, data []byte) {
		t.Helper()
		if r, ok := errors.AsType[*rdma.RejectedError](err); !ok || r.Reason != reason || !bytes.HasPrefix(r.PrivateData, data) {
			t.Fatalf("got %v, want reason %d with data %x", err, reason, data)
		}
	}
	t.Run("by rxe", func(t *testing.T) {
		p := newPair(t, lab.Use(t), setup{})
		_, err := p.device.Dial(p.ctx, p.peerAddress(), rdma.ConnOptions{})
		expectRejected(t, err, noListener, nil)
		expectRejected(t, p.dial(func() { p.ask("reject", theirData) }), refused, word(theirData))
	})
	t.Run("by us", func(t *testing.T) {
		p := newPair(t, lab.Use(t), setup{})
		p.askAt("connect", lab.HostAddr, cmPort, theirData)
		p.expect("without a listener", p.ask("event"), cmRejected, noListener)
		listener := must.Get(p.device.Listen(cmPort))
		p.askAt("connect", lab.HostAddr, cmPort, theirData)
		must.Do(must.Get(listener.Next(p.ctx)).Reject(word(ourData)))
		p.expect("refused", p.ask("event"), cmRejected, refused, ourData)
	})
}

// Without Linux's MRA, Dial would give up after 8 s.
func TestDialWaitsForASlowAccept(t *testing.T) {
	p := newPair(t, lab.Use(t), setup{})
	must.Do(p.dial(func() {
		time.Sleep(10 * time.Second)
		p.ask("accept", 0, theirData)
	}))
	p.expect("the end of the handshake", p.ask("event"), cmEstablished)
	p.sendBothWays(100)
}

// rping's message: where the client's buffer is.
func rpingBuffer(message []byte) rdma.Remote {
	be := binary.BigEndian
	return rdma.Remote{Address: be.Uint64(message), Key: be.Uint32(message[8:]), Length: uint64(be.Uint32(message[12:])), Access: allRights}
}

// The stock client checks that what we READ from it comes back by WRITE.
func TestStockRpingAgainstAGoServer(t *testing.T) {
	const pings = 20
	l := lab.Use(t)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	listener := must.Get(openDevice(t, lab.HostAddr, false).Listen(7174))
	wait := l.Start(l.GuestCommand("timeout", "60", "rping", "-c", "-v", "-V", "-C", "20", "-S", "5000", "-a", lab.HostAddr.String()))
	conn := must.Get(listener.Accept(ctx, rdma.ConnOptions{}))
	message, data := make([]byte, 16), make([]byte, 5000)
	messages, buffer := must.Get(conn.Register(message, rdma.LocalWrite)), must.Get(conn.Register(data, rdma.LocalWrite))
	goAhead := rdma.Send(messages.All())
	for range pings {
		must.Get(conn.Receive(ctx, messages.All()))
		must.Do(conn.Do(ctx, rdma.Read(buffer.All(), rpingBuffer(message))))
		must.Do(conn.Do(ctx, goAhead))
		must.Get(conn.Receive(ctx, messages.All()))
		must.Do(conn.Do(ctx, rdma.Write(buffer.All(), rpingBuffer(message)), goAhead))
	}
	if output, err := wait(); err != nil || strings.Count(output, "ping data: rdma-ping-") != pings {
		t.Fatalf("rping: %v\n%s", err, output)
	}
}
