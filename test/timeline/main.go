// Command timeline draws the manual's picture of a trace: a lane for each process, around the faults.
//
//	go run ./test/timeline trace.json >docs/timeline.svg
package main

import (
	"cmp"
	"fmt"
	"html"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/softverbs/softverbs/test/timeline/tracefile"
)

const (
	width, left, right, top, laneHeight = 960, 140, 30, 50, 70
	// lead and tail are the microseconds shown before the first fault and after the last.
	lead, tail = 40e3, 15e3
	// A request that takes longer than this many microseconds gets a label.
	slow = 50e3

	dataColour, cmColour, faultColour, requestColour = "#8aa4c8", "#1b8a4b", "#c62828", "#e08a00"
)

type picture struct {
	events []tracefile.Event
	// lanes holds the height of each process's line.
	lanes      map[int]float64
	start, end float64
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: timeline TRACE")
	}
	events, err := tracefile.Read(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	slices.SortStableFunc(events, func(a, b tracefile.Event) int { return cmp.Compare(a.TS, b.TS) })
	faults, names := firstOfEachFault(events), processNames(events)
	if len(faults) == 0 {
		log.Fatal("the trace has no fault to show")
	}
	p := picture{lanes: map[int]float64{}, start: faults[0].TS - lead, end: faults[len(faults)-1].TS + tail}
	p.events = slices.DeleteFunc(events, func(e tracefile.Event) bool { return e.TS < p.start || e.TS > p.end })
	bottom := float64(top + len(names)*laneHeight)
	fmt.Printf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %.0f" font-family="sans-serif" font-size="12">`+"\n", width, bottom+60)
	fmt.Println(`<rect width="100%" height="100%" fill="white"/>`)
	p.drawLanes(names)
	p.drawPackets()
	p.drawRequests()
	p.drawBareWrite()
	p.drawFaults(faults, bottom)
	p.drawAxis(bottom)
	fmt.Println("</svg>")
}

func firstOfEachFault(events []tracefile.Event) (faults []tracefile.Event) {
	for _, e := range events {
		if e.Cat == "fault" && (len(faults) == 0 || faults[len(faults)-1].Name != e.Name) {
			faults = append(faults, e)
		}
	}
	return faults
}

func processNames(events []tracefile.Event) map[int]string {
	names := map[int]string{}
	for _, e := range events {
		if e.Name == "process_name" {
			names[e.PID] = fmt.Sprint(e.Args["name"])
		}
	}
	return names
}

func (p picture) x(time float64) float64 {
	return left + (time-p.start)/(p.end-p.start)*(width-left-right)
}

func line(x1, y1, x2, y2 float64, colour string, thickness float64) {
	fmt.Printf(`<path d="M%.1f %.1fL%.1f %.1f" stroke="%s" stroke-width="%g"/>`+"\n", x1, y1, x2, y2, colour, thickness)
}

func label(x, y float64, anchor, colour, text string) {
	fmt.Printf(`<text x="%.1f" y="%.1f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, colour, html.EscapeString(text))
}

func (p picture) drawLanes(names map[int]string) {
	for i, pid := range slices.SortedFunc(maps.Keys(names), func(a, b int) int { return cmp.Compare(names[b], names[a]) }) {
		y := float64(top + i*laneHeight + laneHeight/2)
		p.lanes[pid] = y
		line(left, y, width-right, y, "#444", 1)
		label(left-8, y+4, "end", "black", names[pid])
	}
}

func (p picture) drawPackets() {
	departures := map[string]tracefile.Event{}
	for _, e := range p.events {
		from, hasLeft := departures[e.Arrow]
		colour, thickness := dataColour, 0.5
		if _, isData := e.Args["psn"]; !isData {
			colour = cmColour
			thickness = 1
		}
		switch {
		case e.Cat == "loss":
			label(p.x(e.TS), p.lanes[e.PID]+16, "middle", faultColour, "×")
		case e.Departs:
			departures[e.Arrow] = e
		case e.Arrives && hasLeft:
			line(p.x(from.TS), p.lanes[from.PID], p.x(e.TS), p.lanes[e.PID], colour, thickness)
		}
	}
}

func (p picture) drawRequests() {
	type key struct {
		pid int
		id  string
	}
	posted, labelled := map[key]tracefile.Event{}, false
	for _, e := range p.events {
		post, wasPosted := posted[key{e.PID, e.ID2.Local}]
		switch y := p.lanes[e.PID] - 6; {
		case e.Cat != "request":
		case !wasPosted && e.Ph == "b":
			posted[key{e.PID, e.ID2.Local}] = e
		case wasPosted:
			line(p.x(post.TS), y, max(p.x(e.TS), p.x(post.TS)+1), y, requestColour, 8)
			if e.TS-post.TS > slow && !labelled {
				labelled = true
				label(p.x(post.TS)+4, y-9, "start", "black", fmt.Sprint(e.Name, ": ", e.Args["status"]))
			}
		}
	}
}

// drawBareWrite points out the example's bug. Its WRITEs are signalled only when no FLUSH follows.
func (p picture) drawBareWrite() {
	for _, e := range p.events {
		if e.Name == "unpolled WRITE" && e.Args["status"] == "success" {
			x, y := p.x(e.TS), p.lanes[e.PID]
			line(x, y-10, x, y-24, "black", 1)
			label(x, y-28, "middle", "black", "a WRITE with no FLUSH")
			return
		}
	}
}

func (p picture) drawFaults(faults []tracefile.Event, bottom float64) {
	for _, e := range faults {
		action, _, _ := strings.Cut(e.Name, " ")
		line(p.x(e.TS), top-20, p.x(e.TS), bottom, faultColour, 1.5)
		label(p.x(e.TS), top-26, "middle", faultColour, action)
	}
}

func (p picture) drawAxis(bottom float64) {
	const step = 50e3
	for time := 0.0; p.start+lead+time < p.end; time += step {
		x := p.x(p.start + lead + time)
		line(x, bottom, x, bottom+5, "#444", 1)
		label(x, bottom+18, "middle", "#444", fmt.Sprintf("%.0f ms", time/1e3))
	}
	for i, entry := range [][2]string{
		{requestColour, "▬ a request, from post to completion"}, {dataColour, "| a packet"}, {cmColour, "| a connection manager's message"}, {faultColour, "× a lost packet"},
	} {
		label([]float64{left, left + 270, left + 380, left + 640}[i], bottom+46, "start", entry[0], entry[1])
	}
}
