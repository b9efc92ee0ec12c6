package pace

import (
	"context"
	"slices"
	"testing"
	"time"
)

func TestSleepEndsWithItsTimeOrItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	if !Sleep(ctx, time.Millisecond) {
		t.Error("a whole sleep was reported as cut short")
	}
	cancel()
	if Sleep(ctx, time.Hour) {
		t.Error("a sleep outlasted its context")
	}
}

func TestRaisesCountOnce(t *testing.T) {
	s := NewSignal()
	before := s.Take()
	s.Raise()
	s.Raise()
	if first, second := s.Take(), s.Take(); before || !first || second {
		t.Errorf("took %v before two raises, and then %v and %v", before, first, second)
	}
}

func TestBackoffDoublesUpToItsMaxUntilReset(t *testing.T) {
	b := Backoff{First: 3, Max: 13}
	got := []time.Duration{b.Next(), b.Next(), b.Next(), b.Next(), b.Next()}
	b.Reset()
	got = append(got, b.Next(), b.Delay(62), b.Delay(1000))
	if want := []time.Duration{3, 6, 12, 13, 13, 3, 13, 13}; !slices.Equal(got, want) {
		t.Errorf("the pauses are %v, want %v", got, want)
	}
}
