//go:build cgo

package main

import "golang.org/x/sys/unix"

// waitingCalls holds the system calls in which a program sleeps on a channel. The shim's own is recvfrom.
var waitingCalls = []int{unix.SYS_RECVFROM, unix.SYS_PPOLL, unix.SYS_PSELECT6, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2}
