// Package must shortens the steps of a test that aren't its subject. Get and Do panic rather
// than fail a testing.T, so that they work on any goroutine and around a call's two results.
package must

import (
	"errors"
	"testing"
)

// Get returns value, or panics with err.
func Get[T any](value T, err error) T {
	Do(err)
	return value
}

// Do panics with err unless it is nil.
func Do(err error) {
	if err != nil {
		panic(err)
	}
}

// FailWith fails the test unless err, the result of what, matches want.
func FailWith(t testing.TB, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}
