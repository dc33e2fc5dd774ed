package probe

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/cli/reject"
	"github.com/softverbs/softverbs/internal/cli/scratch"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/rdma"
)

const (
	maxTrials  = 256
	lingerTime = 200 * time.Millisecond
)

// Serve answers a client's trials until the context ends. Persistent memory is a file under dir, or
// if that is empty on any disk.
func Serve(ctx context.Context, listener *rdma.Listener, dir string) error {
	var running sync.WaitGroup
	defer running.Wait()
	slots := make(chan struct{}, maxTrials)
	for {
		in, err := listener.Next(ctx)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		select {
		case slots <- struct{}{}:
			running.Go(func() {
				if err := serve(ctx, listener.Device(), in, dir); err != nil {
					// If the request was accepted already, the client learns of the failure by the disconnect.
					reject.Send(in, err)
				}
				<-slots
			})
		default:
			reject.Send(in, errors.New("too many probes are under way"))
		}
	}
}

func serve(ctx context.Context, device *rdma.Device, in *rdma.Incoming, dir string) error {
	var h hello
	if !decode(in.PrivateData(), &h) || h.Magic != magic || int(h.Trial) >= len(trials) {
		return errors.New("it is a 'softverbs probe --listen', and takes only probes of the same version")
	}
	ctx, cancel := context.WithTimeout(ctx, trialTime)
	defer cancel()
	t := trials[h.Trial]
	fd := -1
	flags := unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	remove := func() {}
	if t.placement == rdma.Persistent {
		// Without a disk, the registration fails and the client is told that.
		if file, removeFile, err := scratch.File(dir, memorySize); err == nil {
			fd = int(file.Fd())
			flags = unix.MAP_SHARED
			remove = sync.OnceFunc(removeFile)
			defer remove()
		}
	}
	memory, err := unix.Mmap(fd, 0, memorySize, unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		return err
	}
	defer unix.Munmap(memory) //nolint:errcheck // it is a whole mapping
	*(*[memorySize]byte)(memory) = serverData()

	pd, err := device.NewPD()
	if err != nil {
		return err
	}
	defer pd.Close()
	region, errno, err := register(pd, memory, t)
	remove()
	if err != nil {
		return err
	}
	defer region.Close()
	remote := region.Remote()
	conn, err := in.Accept(ctx, rdma.ConnOptions{PD: pd, PrivateData: encode(welcome{magic, errno, remote.Address, remote.Key})})
	if err != nil {
		return err
	}
	defer conn.Close()
	err = answer(ctx, conn, region, memory)
	if ctx.Err() == nil && err != nil {
		// A disconnect could overtake the NAK, and hide the status from the client.
		time.Sleep(lingerTime)
	}
	return err
}

// register falls back to less than the trial needs, so that the client can try all the same.
func register(pd *rdma.PD, memory []byte, t trial) (region *rdma.Region, errno uint32, err error) {
	base := rdma.LocalWrite
	if t.op == opFlush {
		base |= rdma.RemoteWrite
	}
	for _, access := range []rdma.Access{base | t.right, base, rdma.LocalWrite} {
		region, err = pd.Register(memory, access)
		if err == nil {
			break
		} else if errno == 0 {
			errno = uint32(errs.Errno(err))
		}
	}
	return region, errno, err
}

func answer(ctx context.Context, conn *rdma.Conn, region *rdma.Region, memory []byte) error {
	var r report
	for {
		message, err := conn.Receive(ctx, region.All())
		if err != nil {
			return err
		}
		if message.Length == 0 && !message.HasImmediate {
			break
		}
		r.Length = uint32(message.Length)
		r.Immediate = message.Immediate
		if message.HasImmediate {
			r.HasImmediate = 1
		}
	}
	copy(r.Memory[:], memory)
	out, err := conn.Register(encode(&r), 0)
	if err != nil {
		return err
	}
	if err := conn.Do(ctx, rdma.Send(out.All())); err != nil {
		return err
	}
	_ = conn.Wait(ctx) // The client disconnects once it has the report.
	return nil
}
