package rdma_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/rdma"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// export lends memory to the first client, and returns where to dial. The server's code does
// nothing more: its device executes the client's requests.
func export(ctx context.Context, memory []byte, access rdma.Access) string {
	listener := must(rdma.Listen("127.0.0.1:0"))
	pd := must(listener.Device().NewPD())
	region := must(pd.Register(memory, access))
	go func() {
		conn := must(listener.Accept(ctx, rdma.ConnOptions{PD: pd, PrivateData: must(region.Remote().MarshalBinary())}))
		check(listener.Close())
		_ = conn.Wait(ctx)
		check(conn.Close())
		check(region.Close())
		check(pd.Close())
	}()
	return listener.Addr().String()
}

// A record is written into the server's file and made durable. Only then is it committed, by moving
// the tail in the file's first word.
func Example() {
	ctx := context.Background()
	file := must(os.CreateTemp("/var/tmp", "example")) // /tmp is often in memory
	defer os.Remove(file.Name())
	check(file.Truncate(4096))
	mapped := must(unix.Mmap(int(file.Fd()), 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	address := export(ctx, mapped, rdma.LocalWrite|rdma.RemoteWrite|rdma.FlushPersistent)

	conn := must(rdma.Dial(ctx, address))
	defer conn.Close()
	var remote rdma.Remote
	check(remote.UnmarshalBinary(conn.PrivateData()))
	record := []byte("hello, storage")
	local := must(conn.Register(record, 0))
	tail := uint64(8)
	next := tail + uint64(len(record))
	check(conn.Do(ctx,
		rdma.Write(local.All(), remote.At(tail)),
		rdma.Flush(remote.Slice(tail, next), rdma.Persistent),
		rdma.AtomicWrite(remote.At(0), next),
		rdma.Flush(remote.Slice(0, 8), rdma.Persistent)))

	stored := must(os.ReadFile(file.Name()))
	fmt.Printf("%s\n", stored[8:binary.NativeEndian.Uint64(stored)])
	// Output: hello, storage
}

func ExampleFetchAdd() {
	ctx := context.Background()
	conn := must(rdma.Dial(ctx, export(ctx, make([]byte, 64), rdma.LocalWrite|rdma.RemoteAtomic)))
	defer conn.Close()
	var counter rdma.Remote
	check(counter.UnmarshalBinary(conn.PrivateData()))

	found := make([]byte, 8)
	result := must(conn.Register(found, rdma.LocalWrite))
	for range 3 {
		check(conn.Do(ctx, rdma.FetchAdd(result.All(), counter, 10)))
		fmt.Println(binary.NativeEndian.Uint64(found))
	}
	// Output:
	// 0
	// 10
	// 20
}

func ExampleConn_Persist() {
	ctx := context.Background()
	conn := must(rdma.Dial(ctx, export(ctx, make([]byte, 64), rdma.LocalWrite|rdma.RemoteWrite|rdma.FlushGlobal)))
	defer conn.Close()
	var remote rdma.Remote
	check(remote.UnmarshalBinary(conn.PrivateData()))

	check(conn.Do(ctx, rdma.WriteInline([]byte("data"), remote)))
	fmt.Println(conn.Persist(ctx, remote))
	// Output: not durable: the peer can't persist this memory: its FLUSH gives global visibility only
}

func ExampleConn_Receive() {
	ctx := context.Background()
	listener := must(rdma.Listen(":0"))
	defer listener.Close()
	sent := make(chan error)
	go func() {
		client := must(rdma.Dial(ctx, listener.Addr().String()))
		defer client.Close()
		sent <- client.Do(ctx, rdma.SendInline([]byte("ping")).WithImmediate(7))
	}()

	server := must(listener.Accept(ctx, rdma.ConnOptions{}))
	defer server.Close()
	buffer := make([]byte, 64)
	message := must(server.Receive(ctx, must(server.Register(buffer, rdma.LocalWrite)).All()))
	fmt.Printf("%s %d %v\n", buffer[:message.Length], message.Immediate, <-sent)
	// Output: ping 7 <nil>
}

// The verbs beneath a connection: two QPs are connected by hand, and a completion is awaited.
func ExampleQP_Post() {
	device := must(rdma.Open(rdma.Options{}))
	defer device.Close()
	pd, cq := must(device.NewPD()), must(device.NewCQ(16))
	a := must(pd.NewQP(rdma.QPOptions{SendCQ: cq, ReceiveCQ: cq}))
	b := must(pd.NewQP(rdma.QPOptions{SendCQ: cq, ReceiveCQ: cq}))
	check(a.Connect(rdma.Path{Addr: device.Addr(), QP: b.Number()}))
	check(b.Connect(rdma.Path{Addr: device.Addr(), QP: a.Number()}))

	memory := []byte("left ....")
	region := must(pd.Register(memory, rdma.LocalWrite|rdma.RemoteWrite))
	check(a.Post(rdma.Write(region.Slice(0, 4), region.Remote().At(5)).Signaled(42)))
	done := must(cq.Wait(context.Background()))
	fmt.Println(done.ID, done.Op, done.Err(), string(memory))
	// Output: 42 WRITE <nil> left left
}
