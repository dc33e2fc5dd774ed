package check

import (
	"runtime"
	"strings"

	"github.com/softverbs/softverbs/internal/check/report"
)

const internalPackages = "github.com/softverbs/softverbs/internal/"

// goStack holds return addresses, up to the first 0.
type goStack [24]uintptr

// GoStack is Config.Stack for a Go program.
func GoStack() Stack {
	const ownFrames = 3
	var stack goStack
	runtime.Callers(ownFrames, stack[:])
	return stack
}

// Frames starts at the public method that the program called.
func (s goStack) Frames() (frames []report.Frame) {
	depth := 0
	for depth < len(s) && s[depth] != 0 {
		depth++
	}
	inDevice := true
	for calls, more := runtime.CallersFrames(s[:depth]), depth > 0; more; {
		var call runtime.Frame
		call, more = calls.Next()
		frame := report.Frame{Function: call.Function[strings.LastIndexByte(call.Function, '/')+1:], File: call.File, Line: call.Line}
		isPublic := strings.HasPrefix(call.Function, "github.com/softverbs/softverbs/rdma.")
		isDevice := strings.HasPrefix(call.Function, internalPackages) && !strings.HasPrefix(call.Function, internalPackages+"cli/")
		switch {
		case strings.HasPrefix(call.Function, "runtime."), inDevice && isDevice:
		case inDevice && isPublic:
			frames = []report.Frame{frame}
		default:
			inDevice = false
			frames = append(frames, frame)
		}
	}
	return frames
}
