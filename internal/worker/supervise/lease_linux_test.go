package supervise

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/protocol/wire"
)

func (r *rig) leaseEndsIn(d time.Duration) {
	r.link.Send(&wire.Directive{LeaseEnd: durationpb.New(Uptime() + d)})
}

func (r *rig) leased(script string) *wire.Order {
	order := r.script(script)
	order.Launch.StopOnDisconnect = true
	return order
}

func TestLeasedAttemptNeverBeginsAfterTheLease(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.leaseEndsIn(0)
	if result := r.run(r.leased("true")); result.Ending != wire.Ending_ENDING_ABANDONED || result.ExitCode != nil {
		t.Errorf("got %v", result)
	}
	r.want(r.run(r.script("true")), exited, 0)
	r.leaseEndsIn(time.Hour)
	r.want(r.run(r.leased("true")), exited, 0)
}

func TestLeaseEndsWithoutAWorker(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.leaseEndsIn(time.Hour)
	r.start(r.leased("echo $$; exec sleep 600"))
	pids := r.pids(1)
	r.leaseEndsIn(100 * time.Millisecond)
	r.link.Release()
	r.awaitExit()
	wantGone(t, pids)
	status, _ := r.folder.SavedResults(r.link.ID)
	r.want(status.Ended[0].Result, wire.Ending_ENDING_ABANDONED, 143)
}

func TestGraceCountsFromTheEndOfTheLease(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.leaseEndsIn(time.Hour)
	r.start(r.leased("trap '' TERM; echo $$; exec sleep 600"))
	r.pids(1)
	r.leaseEndsIn(-time.Hour) // as after a suspend as long as the grace
	r.want(r.result(), wire.Ending_ENDING_ABANDONED, 137)
}
