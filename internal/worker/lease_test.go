package worker

import (
	"testing"
	"time"
)

func TestLeaseCountsFromTheSendingOfWhatWasAnswered(t *testing.T) {
	const s = time.Second
	lease := NewLease(30*s, 100*s, 102*s)
	if lease.End() != 130*s || lease.Quiet(116*s) || !lease.Quiet(117*s) {
		t.Errorf("after the join: %+v", lease)
	}
	first, second := lease.Renew(105*s), lease.Renew(110*s)
	if lease.End() != 130*s {
		t.Error("renewals count before they are answered")
	}
	if !lease.Confirm(second, 115*s) || lease.End() != 140*s || lease.Quiet(129*s) {
		t.Errorf("after an echo: %+v", lease)
	}
	for name, echo := range map[string]int64{"none": 0, "late": first, "repeated": second, "never sent": second + 1} {
		if lease.Confirm(echo, 129*s) || lease.End() != 140*s || !lease.Quiet(130*s) {
			t.Errorf("after an echo that was %s: %+v", name, lease)
		}
	}
}
