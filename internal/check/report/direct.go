package report

import (
	"sync"
	"time"
)

// Direct gathers a checker's records in its own process, and hands on each mistake once. Any
// goroutine may call it.
type Direct struct {
	// Tell takes each mistake. It is called by News, with no lock of the checker's or the device's held.
	Tell func(*Finding)

	// mu guards log.
	mu  sync.Mutex
	log Log
}

// Emit takes a record.
func (d *Direct) Emit(r Record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.log.Add(r)
}

// News tells what Log.News yields.
func (d *Direct) News(now time.Duration, final bool) {
	var news []Finding
	d.mu.Lock()
	for entry := range d.log.News(now, final) {
		news = append(news, entry.Finding)
	}
	d.mu.Unlock()
	for i := range news {
		d.Tell(&news[i])
	}
}
