package main

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/softverbs/softverbs/rdma"
)

const (
	// patience is how long a replica may take before the writer connects again.
	patience = 100 * time.Millisecond
	// pace is the pause between records.
	pace = 5 * time.Millisecond
)

// follower brings one replica up to date.
type follower struct {
	device  *rdma.Device
	address string
	hasBug  bool
	// records gives the numbers of the records to store, and stored takes those that are on storage.
	records chan int
	stored  chan<- int

	conn *rdma.Conn // nil between connections
	log  rdma.Remote
}

// write appends one record at a time, and waits for a majority. The others catch up when they can.
func write(addr string, replicas []string, hasBug bool) error {
	device, err := rdma.Open(rdma.Options{Addrs: []string{addr}})
	if err != nil {
		return err
	}
	defer device.Close()
	stored := make(chan int, len(replicas)*maxRecords)
	var followers []*follower
	for _, replica := range replicas {
		f := &follower{
			device: device, address: net.JoinHostPort(replica, strconv.Itoa(port)), hasBug: hasBug,
			records: make(chan int, maxRecords), stored: stored,
		}
		followers = append(followers, f)
		go f.run()
	}
	for number := range maxRecords {
		for _, f := range followers {
			f.records <- number
		}
		for copies := 0; copies < majority(len(followers)); {
			if <-stored == number {
				copies++
			}
		}
		fmt.Println(number)
		time.Sleep(pace)
	}
	return nil
}

func (f *follower) run() {
	for number := range f.records {
		for isRetry := false; f.store(number, isRetry) != nil; isRetry = true {
			f.disconnect()
			time.Sleep(pace)
		}
		f.stored <- number
	}
}

func (f *follower) store(number int, isRetry bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := f.connect(ctx); err != nil {
		return err
	}
	start := uint64(number) * recordSize
	place := f.log.Slice(start, start+recordSize)
	write := rdma.WriteInline(record(number), place)
	if isRetry && f.hasBug {
		// The planted bug: the WRITE's completion says only that the replica has the record in memory.
		return f.conn.Do(ctx, write)
	}
	return f.conn.Do(ctx, write, rdma.Flush(place, rdma.Persistent))
}

func (f *follower) connect(ctx context.Context) (err error) {
	if f.conn != nil {
		return nil
	}
	f.conn, err = f.device.Dial(ctx, f.address, rdma.ConnOptions{})
	if err != nil {
		return err
	}
	return f.log.UnmarshalBinary(f.conn.PrivateData())
}

func (f *follower) disconnect() {
	if f.conn != nil {
		_ = f.conn.Close() // It has failed already.
		f.conn = nil
	}
}
