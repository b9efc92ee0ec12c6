package expect

import (
	"errors"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

type witness struct{ failed bool }

func (*witness) Helper()                 {}
func (w *witness) Errorf(string, ...any) { w.failed = true }
func (w *witness) Fatalf(string, ...any) { w.failed = true }

func TestEachCheckCanPassAndFail(t *testing.T) {
	fault := errors.New("the disk is full")
	for name, check := range map[string]func(t T, sound bool){
		"OK":                func(t T, sound bool) { OK(t, pick(sound, nil, fault)) },
		"Error, with none":  func(t T, sound bool) { Error(t, pick(sound, fault, nil)) },
		"Error, with parts": func(t T, sound bool) { Error(t, fault, "disk", pick(sound, "full", "gone")) },
		"Equal, when empty": func(t T, sound bool) { Equal(t, "list", nil, pick(sound, nil, []int{})) },
		"Equal, of messages": func(t T, sound bool) {
			Equal(t, "time", durationpb.New(time.Second), durationpb.New(pick(sound, time.Second, time.Hour)))
		},
	} {
		for _, sound := range []bool{true, false} {
			var w witness
			check(&w, sound)
			if w.failed == sound {
				t.Errorf("%s: sound %t, failed %t", name, sound, w.failed)
			}
		}
	}
}

func pick[V any](first bool, a, b V) V {
	if first {
		return a
	}
	return b
}
