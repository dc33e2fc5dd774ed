package checkrun

import (
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"slices"

	"github.com/ianlancetaylor/demangle"

	"github.com/softverbs/softverbs/internal/check/report"
)

// symbolizer turns return addresses into functions and lines, from the programs' own files.
type symbolizer struct {
	modules map[string]*module
	known   map[report.Frame][]report.Frame
}

// module is what an executable or a library says of its code. Either part may be missing.
type module struct {
	functions []elf.Symbol
	debug     *dwarf.Data
}

func newSymbolizer() *symbolizer {
	return &symbolizer{modules: map[string]*module{}, known: map[report.Frame][]report.Frame{}}
}

// resolve fills in a finding's stacks, and ends each at the program's main function or its thread's.
func (s *symbolizer) resolve(f *report.Finding) {
	for i := range f.Stacks {
		var frames []report.Frame
		for _, frame := range f.Stacks[i].Frames {
			frames = append(frames, s.frames(frame)...)
		}
		if last := slices.IndexFunc(frames, func(f report.Frame) bool { return f.Function == "main" }); last >= 0 {
			frames = frames[:last+1]
		}
		// The header's inline function has the name of the call that the library saw.
		if len(frames) > 1 && frames[0].Module == "" && frames[0].Function == frames[1].Function {
			frames = slices.Delete(frames, 1, 2)
		}
		f.Stacks[i].Frames = frames
	}
}

// frames gives several for an address in inlined code.
func (s *symbolizer) frames(frame report.Frame) []report.Frame {
	if frame.Module == "" {
		return []report.Frame{frame}
	}
	if s.modules[frame.Module] == nil {
		s.modules[frame.Module] = readModule(frame.Module)
	}
	if s.known[frame] == nil {
		s.known[frame] = s.modules[frame.Module].describe(frame)
	}
	return s.known[frame]
}

func readModule(path string) *module {
	m := new(module)
	if id := m.read(path); len(id) > 1 && m.debug == nil {
		m.read(fmt.Sprintf("/usr/lib/debug/.build-id/%x/%x.debug", id[:1], id[1:]))
	}
	return m
}

// read adds what a file has, and returns its build ID. A report does without what can't be read.
func (m *module) read(path string) (buildID []byte) {
	file, err := elf.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	static, _ := file.Symbols()
	dynamic, _ := file.DynamicSymbols()
	for _, symbol := range slices.Concat(static, dynamic) {
		if elf.ST_TYPE(symbol.Info) == elf.STT_FUNC {
			m.functions = append(m.functions, symbol)
		}
	}
	m.debug, _ = file.DWARF()
	const noteHeader = 16
	if section := file.Section(".note.gnu.build-id"); section != nil {
		if note, _ := section.Data(); len(note) > noteHeader {
			return note[noteHeader:]
		}
	}
	return nil
}

func (m *module) describe(frame report.Frame) []report.Frame {
	// A return address may belong to the next line, or even the next function.
	call := frame.Offset - 1
	for _, symbol := range m.functions {
		if symbol.Value <= call && call < symbol.Value+symbol.Size {
			frame.Function = demangle.Filter(symbol.Name, demangle.NoParams)
			break
		}
	}
	if m.debug == nil {
		return []report.Frame{frame}
	}
	entries := m.debug.Reader()
	unit, err := entries.SeekPC(call)
	if err != nil {
		return []report.Frame{frame}
	}
	lines, err := m.debug.LineReader(unit)
	if err != nil || lines == nil {
		return []report.Frame{frame}
	}

	frames := []report.Frame{frame}
	for _, inlined := range m.inlinedAt(entries, call) {
		caller := &frames[len(frames)-1]
		file, _ := inlined.Val(dwarf.AttrCallFile).(int64)
		line, _ := inlined.Val(dwarf.AttrCallLine).(int64)
		caller.File = fileName(lines, file)
		caller.Line = int(line)
		frames = append(frames, report.Frame{Function: m.nameOf(inlined), Module: frame.Module, Offset: frame.Offset})
	}
	if line, found := lineAt(lines, call); found {
		frames[len(frames)-1].File = line.File.Name
		frames[len(frames)-1].Line = line.Line
	}
	slices.Reverse(frames)
	return frames
}

// lineAt reads the whole table, since the library's own search expects a unit's code to be in order.
func lineAt(lines *dwarf.LineReader, address uint64) (line dwarf.LineEntry, found bool) {
	lines.Reset()
	previous := dwarf.LineEntry{EndSequence: true}
	for lines.Next(&line) == nil {
		if !previous.EndSequence && previous.Address <= address && address < line.Address {
			return previous, previous.File != nil
		}
		previous = line
	}
	return line, false
}

func fileName(lines *dwarf.LineReader, index int64) string {
	if files := lines.Files(); index >= 0 && index < int64(len(files)) && files[index] != nil {
		return files[index].Name
	}
	return ""
}

// inlinedAt returns the inlined calls of the unit under the reader that hold an address, the outermost first.
func (m *module) inlinedAt(entries *dwarf.Reader, address uint64) (calls []*dwarf.Entry) {
	for {
		entry, err := entries.Next()
		if entry == nil || err != nil || entry.Tag == dwarf.TagCompileUnit {
			return calls
		}
		if entry.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		ranges, _ := m.debug.Ranges(entry)
		if slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= address && address < r[1] }) {
			calls = append(calls, entry)
		}
	}
}

// nameOf follows an entry to the declaration that has its name.
func (m *module) nameOf(entry *dwarf.Entry) string {
	const mostSteps = 4
	for step := 0; entry != nil && step < mostSteps; step++ {
		if name, ok := entry.Val(dwarf.AttrName).(string); ok {
			return name
		}
		origin, ok := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
		if !ok {
			origin, _ = entry.Val(dwarf.AttrSpecification).(dwarf.Offset)
		}
		entries := m.debug.Reader()
		entries.Seek(origin)
		entry, _ = entries.Next()
	}
	return ""
}
