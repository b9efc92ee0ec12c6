package server

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/allot/allot/internal/base/expect"
)

func TestAUsersRequestDoesNotQueueBehindEveryWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &loop{inputs: make(chan *input, maxBatch), workerSlots: make(chan struct{}, maxBatch/2)}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for range 10 * maxBatch {
			go func() {
				if err := l.post(ctx, &input{fromWorker: true}); err != nil && !errors.Is(err, context.Canceled) {
					t.Error(err)
				}
			}()
		}
		synctest.Wait()
		expect.OK(t, l.post(ctx, new(input))) // synctest fails the test if this blocks
		expect.Equal(t, "the inputs that wait", len(l.inputs), maxBatch/2+1)
	})
}
