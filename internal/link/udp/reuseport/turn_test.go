package reuseport

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestMembersTakeTurnsButWaitOnlyBrieflyForOneThatIsStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		word := new(atomic.Int64)
		first, second := &Turns{began: word}, &Turns{began: word}
		nothing := func() {}
		had := first.Try(func() {
			if second.Try(nothing) {
				t.Error("two members had the turn at once")
			}
			time.Sleep(longestTurn)
			if !second.Try(nothing) {
				t.Error("a stopped member kept the turn")
			}
		})
		if !had || !second.Try(nothing) || !first.Try(nothing) {
			t.Error("a free turn was refused")
		}
	})
}
