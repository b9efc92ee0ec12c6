// Package expect has the checks that tests share.
package expect

import (
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
)

// timeout is how long Eventually waits. It can be long, since only a failing test reaches it.
const timeout = time.Minute

// T is the part of a test, a benchmark or a property test that the checks use.
type T interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// OK ends the test if err is not nil.
func OK(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Value returns the result of a call, and panics if that has failed.
func Value[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

// ErrorOf returns the error of a call whose result does not matter.
func ErrorOf[V any](_ V, err error) error { return err }

// Error checks that err is not nil, and that its text contains each of parts.
func Error(t T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %q", parts)
		return
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("the error lacks %q:\n%v", part, err)
		}
	}
}

// Equal fails the test, and shows the difference, unless got equals want. It compares protobuf messages
// by their fields.
func Equal[V any](t T, what string, got, want V, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.Options(options), protocmp.Transform()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// Eventually returns once a condition holds, and ends the test if it never does.
func Eventually(t T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(timeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("never happened: %s", what)
		}
	}
}
