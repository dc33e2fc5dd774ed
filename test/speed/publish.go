package main

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
)

// short gives three significant digits.
func short(value float64) string {
	return strconv.FormatFloat(value, 'f', max(2-int(math.Floor(math.Log10(max(value, 1e-3)))), 0), 64)
}

func (f *figure) String() string {
	if len(f.samples) == 0 {
		return "not measured"
	}
	return fmt.Sprintf("%s %s (%s–%s)", short(f.median()), f.unit, short(f.samples[0]), short(f.samples[len(f.samples)-1]))
}

func (r row) verdict() (ratio, target string) {
	if len(r.ours.samples) == 0 || len(r.theirs.samples) == 0 {
		return "", ""
	}
	value := r.ours.median() / r.theirs.median()
	bound, met := "≥", value >= r.target
	if r.ours.unit == microseconds || r.ours.unit == megabytes {
		bound = "≤"
		met = value <= r.target
	}
	if r.target > 0 {
		target = fmt.Sprint(bound, " ", r.target)
		if !met {
			target += ", **missed**"
		}
	}
	return fmt.Sprintf("%.2f", value), target
}

func table(rows []row) string {
	var text strings.Builder
	text.WriteString("| Link | Work | softverbs | Peer | Peer's figure | Ratio | Target |\n|---|---|---|---|---|---|---|\n")
	shown := map[*figure]bool{}
	once := func(f *figure) string {
		defer func() { shown[f] = true }()
		if shown[f] {
			return "as above"
		}
		return f.String()
	}
	for _, r := range rows {
		ratio, target := r.verdict()
		fmt.Fprintf(&text, "| %s | %s | %s | %s | %s | %s | %s |\n", r.link, r.work, once(r.ours), r.peer, once(r.theirs), ratio, target)
	}
	return text.String()
}

func machine() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	model := runtime.GOARCH
	if found := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); found != nil {
		model = string(found[1])
	}
	if *network {
		return fmt.Sprintf("Median (least–most) of %d runs, or %d for the TCP link, on %d cores (%s), with %s.\n", *rounds, *rounds*swingingPasses, runtime.NumCPU(), model, runtime.Version())
	}
	return fmt.Sprintf("Median (least–most) of %d runs, or %d for the shm rows that swing, over loopback on %d cores (%s), with %s.\n", *rounds, *rounds*swingingPasses, runtime.NumCPU(), model, runtime.Version())
}

func publish(table string, charts []chart) error {
	const begin, end = "<!-- make bench writes from here -->\n", "<!-- to here -->\n"
	old, err := os.ReadFile(*page)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(old), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q", *page, begin, end)
	}
	if err := os.WriteFile(*page, []byte(before+begin+machine()+"\n"+table+end+after), 0o644); err != nil {
		return err
	}
	for _, c := range charts {
		if err := c.draw(); err != nil {
			return err
		}
	}
	return nil
}

func (c chart) draw() error {
	var script, data strings.Builder
	fmt.Fprintf(&script, "set terminal svg size 640,360 background 'white'; set output %q; set title %q\n", filepath.Join(filepath.Dir(*page), c.file), c.title)
	script.WriteString("set logscale x 4; set logscale y; set format x '%.0b %BB'; set offsets graph 0.03, graph 0.03, 0, 0; set key top left; set grid\nplot ")
	for i, l := range c.lines {
		fmt.Fprintf(&script, "'-' with yerrorlines dashtype %d linecolor %d linewidth 2 title %q, ", 1+i%2, 1+i/2, l.name)
		for j, f := range l.points {
			if len(f.samples) > 0 {
				fmt.Fprintln(&data, c.sizes[j], f.median(), f.samples[0], f.samples[len(f.samples)-1])
			}
		}
		data.WriteString("e\n")
	}
	gnuplot := exec.Command("gnuplot")
	gnuplot.Stdin = strings.NewReader(script.String() + "\n" + data.String())
	gnuplot.Stderr = os.Stderr
	return gnuplot.Run()
}
