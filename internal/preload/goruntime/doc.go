// Package goruntime lets the shim start the Go runtime itself, inside a program that is not ours.
//
// A Go library normally starts as it is loaded, and then reads the program's environment, takes the
// two lowest free descriptors for its poller, and unblocks SIGCHLD and SIGPROF on its threads. The
// runtime has no settings for any of this. So the engine is linked with this package's entry point,
// which starts nothing and only returns a table of the runtime's addresses; shim/runtime.c does the
// rest. A Go release that lacks one of the symbols fails to link, and the tests in test/preload
// fail if one changes its meaning.
package goruntime
