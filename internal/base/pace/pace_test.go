package pace

import (
	"context"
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
