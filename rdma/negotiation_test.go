package rdma

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

// request has a device with the cx7 profile, which takes 16 READs, dial one that takes 128. It
// returns the request, and a function that waits for the outcome of the Dial.
func request(t *testing.T, options ConnOptions) (in *Incoming, dialed func() (*Conn, error)) {
	port := local.UDPPort(t)
	server := must.Get(Open(Options{UDPPort: port}))
	client := must.Get(Open(Options{UDPPort: port, Capabilities: new(must.Get(Profile("cx7")))}))
	t.Cleanup(func() { must.Do(errors.Join(client.Close(), server.Close())) })
	listener := must.Get(server.Listen(0))
	var conn *Conn
	result := make(chan error, 1)
	go func() {
		var err error
		conn, err = client.Dial(context.Background(), listener.Addr().String(), options)
		result <- err
	}()
	return must.Get(listener.Next(t.Context())), func() (*Conn, error) {
		err := <-result
		return conn, err
	}
}

func attributesOf(c *Conn) transport.Attributes {
	c.device.shard.Lock()
	defer c.device.shard.Unlock()
	return c.qp.qp.Query()
}

func TestAcceptGivesNoMoreThanWasAsked(t *testing.T) {
	most := func(count int) ConnOptions { return ConnOptions{Tuning: Tuning{MaxReadsAndAtomics: count}} }
	for name, c := range map[string]struct {
		dial, accept             ConnOptions
		clientReads, serverReads uint8
	}{
		"the client's device":         {most(128), most(128), 16, 16},
		"the client's choice":         {most(4), most(128), 4, 4},
		"the server's choice":         {most(16), most(2), 2, 2},
		"a client that only responds": {ConnOptions{ResponderOnly: true}, most(128), 0, 16},
		"a server that only responds": {most(16), ConnOptions{ResponderOnly: true}, 16, 0},
	} {
		t.Run(name, func(t *testing.T) {
			in, dialed := request(t, c.dial)
			server := attributesOf(must.Get(in.Accept(t.Context(), c.accept)))
			client := attributesOf(must.Get(dialed()))
			got := [4]uint8{client.InitiatorDepth, server.ResponderResources, server.InitiatorDepth, client.ResponderResources}
			if want := [4]uint8{c.clientReads, c.clientReads, c.serverReads, c.serverReads}; got != want {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

func TestDialRefusesAReplyBeyondItsProfile(t *testing.T) {
	for _, reply := range []cm.Params{{QPN: 17, ResponderResources: 17}, {QPN: 17, InitiatorDepth: 128}} {
		in, dialed := request(t, ConnOptions{})
		server := in.listener.device
		must.Do(server.do(func() error { return in.id.Accept(nil, reply) }))
		if _, err := dialed(); !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), "cx7 allows 0 to 16") {
			t.Errorf("a reply with %+v gave %v", reply, err)
		}
	}
}
