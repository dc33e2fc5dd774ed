// Command speed measures softverbs against its peers, alternately and in one run, and writes the
// figures into the performance page. `make bench` runs it in a network namespace of its own.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
)

var (
	softverbs = flag.String("softverbs", "bin/softverbs", "the command")
	rounds    = flag.Int("rounds", 5, "how often each figure is measured")
	only      = flag.String("only", "", "print just the rows that match this pattern, and write nothing")
	network   = flag.Bool("network", false, "measure shaped paths and the TCP link instead")
	page      = flag.String("page", "", "the page to write into, with the plots beside it (default docs/performance.md, or docs/networks.md with -network)")
)

// figure is one thing that is measured.
type figure struct {
	unit    string
	measure func() (float64, error)
	// swings says that the figure depends on whether the two cores share a cache.
	swings  bool
	samples []float64
	err     error
}

func (f *figure) sample() {
	if f.err != nil && len(f.samples) == 0 {
		return
	}
	var value float64
	value, f.err = f.measure()
	if f.err == nil && value <= 0 {
		f.err = errors.New("a program reported 0, as perftest does when it can't calibrate its clock")
	}
	if f.err != nil {
		log.Print(f.err)
		return
	}
	f.samples = append(f.samples, value)
	slices.Sort(f.samples)
}

func (f *figure) median() float64 {
	return (f.samples[len(f.samples)/2] + f.samples[(len(f.samples)-1)/2]) / 2
}

// swingingPasses is how often each round measures the figures that swing.
const swingingPasses = 3

// measureAll goes round the figures, so that a change in the machine's speed reaches all alike.
func measureAll(figures []*figure) {
	for round := range *rounds {
		log.Printf("round %d of %d", round+1, *rounds)
		for pass := range swingingPasses {
			for i, f := range figures {
				if !slices.Contains(figures[:i], f) && (pass == 0 || f.swings) {
					f.sample()
				}
			}
		}
	}
}

func main() {
	log.SetFlags(log.Ltime)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	scratch, err = os.MkdirTemp("/var/tmp", "softverbs-speed")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	pattern, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	all, ownPage := comparisons, "docs/performance.md"
	if *network {
		all, ownPage = networkComparisons, "docs/networks.md"
	}
	*page = cmp.Or(*page, ownPage)
	rows := slices.DeleteFunc(all(), func(r row) bool { return !pattern.MatchString(r.link + " " + r.work) })
	var (
		figures []*figure
		charts  []chart
	)
	for _, r := range rows {
		figures = append(figures, r.ours, r.theirs)
		if r.link == "shm" && r.target != 0 {
			r.ours.swings = true
			r.theirs.swings = true
		}
	}
	if *only == "" && !*network {
		charts = plots()
	}
	for _, c := range charts {
		for _, line := range c.lines {
			figures = append(figures, line.points...)
		}
	}
	measureAll(figures)
	text := table(rows)
	fmt.Print(text)
	if *only != "" {
		return nil
	}
	return publish(text, charts)
}
