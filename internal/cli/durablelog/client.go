package durablelog

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/softverbs/softverbs/internal/cli/reject"
	"github.com/softverbs/softverbs/rdma"
)

// A client's private data is one of these. The server's is the log's header and then a Remote for the
// log from the tail on, so that no key covers the header. A writer gets a second Remote for the same
// bytes, through which whole blocks are written faster.
const (
	readerHello = "SVLOG1R"
	writerHello = "SVLOG1W"
)

// cantPersist starts the text with which a server rejects a writer, if the server's device lacks
// what an append needs.
const cantPersist = "the server can't persist"

type notDurableError string

func (e notDurableError) Error() string { return string(e) }
func (notDurableError) Unwrap() error   { return rdma.ErrNotDurable }

// client is a connection to a server.
type client struct {
	conn   *rdma.Conn
	header header
	remote rdma.Remote
}

func dial(ctx context.Context, device *rdma.Device, server, hello string) (*client, error) {
	conn, err := device.Dial(ctx, server, rdma.ConnOptions{PrivateData: []byte(hello), QueueSizes: rdma.QueueSizes{SendDepth: 8, ReceiveDepth: 1}})
	switch reason := reject.Reason(err); {
	case reason == ErrBusy.Error():
		return nil, fmt.Errorf("%s: %w", server, ErrBusy)
	case strings.HasPrefix(reason, cantPersist):
		return nil, notDurableError(server + ": " + reason + "; nothing was appended")
	case err != nil:
		return nil, reject.Explain(server, err)
	}
	c := &client{conn: conn}
	c.header, err = parseHeader(conn.PrivateData())
	if err == nil {
		err = c.remote.UnmarshalBinary(conn.PrivateData()[headerSize:])
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", server, err), conn.Close())
	}
	return c, nil
}

// span names bytes of the log by their offsets in the file.
func (c *client) span(from, to uint64) rdma.Remote {
	return c.remote.Slice(from-tailOffset, to-tailOffset)
}

// remoteFile reads the log with READs.
type remoteFile struct {
	ctx context.Context
	*client
}

func (f remoteFile) ReadAt(into []byte, offset int64) (int, error) {
	region, err := f.conn.Register(into, rdma.LocalWrite)
	if err != nil {
		return 0, err
	}
	err = f.conn.Do(f.ctx, rdma.Read(region.All(), f.span(uint64(offset), uint64(offset)+uint64(len(into)))))
	if err = errors.Join(err, region.Close()); err != nil {
		return 0, fmt.Errorf("read from %v: %w", f.conn.RemoteAddr(), err)
	}
	return len(into), nil
}

// RemoteReader is a Reader of a server's log.
type RemoteReader struct {
	*Reader
	conn *rdma.Conn
}

// DialReader connects to the server at "host:port". The context governs the reads too.
func DialReader(ctx context.Context, device *rdma.Device, server string) (*RemoteReader, error) {
	c, err := dial(ctx, device, server, readerHello)
	if err != nil {
		return nil, err
	}
	r, err := newReader(remoteFile{ctx, c}, c.header)
	if err != nil {
		return nil, errors.Join(err, c.conn.Close())
	}
	return &RemoteReader{r, c.conn}, nil
}

// Close disconnects.
func (r *RemoteReader) Close() error { return r.conn.Close() }
