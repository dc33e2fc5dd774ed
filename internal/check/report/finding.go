// Package report is what the checker says: the kinds of mistake, the records that a checked process
// writes, and their text. It knows nothing of how mistakes are found.
package report

// Frame is one call in a stack. A process may know only Module and Offset, and leave the rest to
// whoever reads its records.
type Frame struct {
	Function, File string
	Line           int
	// Offset is the return address as Module's file gives addresses.
	Module string
	Offset uint64
}

// Stack says where something happened, the innermost call first.
type Stack struct {
	// Label completes the sentence "… here:".
	Label  string
	Frames []Frame
}

// Finding is one mistake.
type Finding struct {
	Kind Kind
	// Warning says that the mistake can't corrupt, fail or hang on a card, as it happened here.
	Warning bool
	// Text says what happened.
	Text string
	// Stacks holds the offending call first, if there is one.
	Stacks []Stack
}

// Record is one message from a checked process.
type Record struct {
	PID     int
	Program string

	Finding *Finding
	// Pending, if not 0, numbers a Finding that is an error only if it lasts, such as a wait. A later
	// record without a Finding says that it has passed, which makes it a warning.
	Pending int
	// Profile, if not empty, is a profile that lacks what the program used, and Lacks says what that is.
	Profile, Lacks string
	Site           *Site
}

// Site is a place from which a process makes a call that can be made to fail.
type Site struct {
	Call string
	// N numbers the first call from there among all of the process's, from 1.
	N uint64
	// Request, for a call that posts, numbers it among those.
	Request uint64
	// Words is the process's command line.
	Words  []string
	Frames []Frame
}
