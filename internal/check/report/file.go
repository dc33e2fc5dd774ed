package report

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// Variable names the file to which a checked process appends its records, a line of JSON each.
// Whatever then happens to the process, `softverbs check` has them.
const Variable = "SOFTVERBS_CHECK"

// FileSink returns a function that appends records to a file.
func FileSink(path string) (func(Record), error) {
	file, err := fds.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil, fmt.Errorf("%s is set by 'softverbs check', which must still be running: %w", Variable, err)
	}
	program, _ := os.Executable() // A report can do without the name.
	var complain sync.Once
	return func(r Record) {
		r.PID = os.Getpid()
		r.Program = filepath.Base(program)
		if err := json.NewEncoder(file).Encode(r); err != nil {
			complain.Do(func() { fmt.Fprintln(os.Stderr, "softverbs: a finding was lost:", err) })
		}
	}, nil
}
