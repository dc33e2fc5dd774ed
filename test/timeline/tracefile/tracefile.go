// Package tracefile reads what --trace writes, as strict JSON once its bracket is closed.
package tracefile

import (
	"encoding/json"
	"fmt"
	"os"
)

// Event is an element of a trace, as far as our own readers need it. The names are the format's.
type Event struct {
	Name, Cat, Ph string
	// TS is in microseconds.
	TS       float64
	PID, TID int
	ID2      struct{ Local string }
	Args     map[string]any
	// Arrow names the arrow that the event is an end of, if any.
	Arrow            string
	Arrives, Departs bool
}

// Read returns a file's events, in the order in which they were written.
func Read(path string) ([]Event, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text = append(text, ']')
	var events []Event
	var raw []map[string]any
	for _, into := range []any{&events, &raw} {
		if err := json.Unmarshal(text, into); err != nil {
			return nil, fmt.Errorf("%s is not a trace: %w", path, err)
		}
	}
	for i, fields := range raw {
		events[i].Arrow, _ = fields["bind_id"].(string)
		events[i].Arrives, _ = fields["flow_in"].(bool)
		events[i].Departs, _ = fields["flow_out"].(bool)
	}
	return events, nil
}
