package device

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/resource"
)

func TestClaimsAreNoticed(t *testing.T) {
	bareHost(t)
	w := watch(t, discover(t, Options{Declare: []string{"gpu=1"}}), ClaimOptions{Personal: true})
	ctx, noticed := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	watching.Go(func() { noticeClaims(ctx, "claims", noticed) })
	poll(time.Minute, func() bool {
		expect.OK(t, w.begin(1, resource.One, 0))
		w.End(1)
		return ctx.Err() != nil
	})
	if ctx.Err() == nil {
		t.Error("no claim was noticed")
	}
	noticed()
	watching.Wait()
}
