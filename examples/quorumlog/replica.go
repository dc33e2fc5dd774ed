package main

import (
	"context"
	"os"
	"syscall"

	"github.com/softverbs/softverbs/rdma"
)

// serveReplica lends a file to whoever connects, until the process is ended.
func serveReplica(addr, path string) error {
	memory, err := mapLog(path)
	if err != nil {
		return err
	}
	device, err := rdma.Open(rdma.Options{Addrs: []string{addr}})
	if err != nil {
		return err
	}
	pd, err := device.NewPD()
	if err != nil {
		return err
	}
	region, err := pd.Register(memory, rdma.LocalWrite|rdma.RemoteWrite|rdma.FlushPersistent)
	if err != nil {
		return err
	}
	remote, err := region.Remote().MarshalBinary()
	if err != nil {
		return err
	}
	listener, err := device.Listen(port)
	if err != nil {
		return err
	}
	for ctx := context.Background(); ; {
		incoming, err := listener.Next(ctx)
		if err != nil {
			return err
		}
		go func() {
			// If a connection fails, the writer makes another.
			if conn, err := incoming.Accept(ctx, rdma.ConnOptions{PD: pd, PrivateData: remote}); err == nil {
				_ = conn.Wait(ctx)
				_ = conn.Close()
			}
		}()
	}
}

func mapLog(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o666)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := file.Truncate(maxRecords * recordSize); err != nil {
		return nil, err
	}
	return syscall.Mmap(int(file.Fd()), 0, maxRecords*recordSize, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
}
