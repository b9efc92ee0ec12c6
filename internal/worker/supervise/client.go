package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/unixsock"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/protocol/wire"
)

// withdrawalWait is how long a caller that gives up waits to hear whether it had passed.
const withdrawalWait = 2 * time.Second

var errNoGang = errors.New("not inside a gang: only the members of a job run with --gang can meet at a barrier")

type address struct {
	attempt int64
	socket  string
}

// String is the value of taskenv.Supervisor.
func (a address) String() string { return fmt.Sprintf("%d:%s", a.attempt, a.socket) }

// Barrier waits until every member of the calling task's gang has called it, and
// returns their values by rank. The call outlasts restarts of the worker and the
// server. When ctx ends it is withdrawn, and the error wraps ctx's cause, unless the
// server says at once that the barrier had been passed.
func Barrier(ctx context.Context, value string) ([]string, error) {
	number, path, _ := strings.Cut(os.Getenv(taskenv.Supervisor), ":")
	attempt, err := strconv.ParseInt(number, 10, 64)
	if err != nil {
		return nil, errNoGang
	}
	return address{attempt, path}.barrier(ctx, value)
}

func (a address) barrier(ctx context.Context, value string) ([]string, error) {
	socket, err := unixsock.Dial(ctx, a.socket)
	if err != nil {
		return nil, fmt.Errorf("cannot reach this task's supervisor: %w", err)
	}
	c := newConn(socket)
	defer c.close()
	c.send(&wire.Request{Call: &wire.BarrierCall{Attempt: a.attempt, Value: value}})
	defer context.AfterFunc(ctx, func() {
		c.finish()
		_ = socket.SetReadDeadline(time.Now().Add(withdrawalWait)) // fails only once it is closed
	})()

	answer := new(wire.BarrierAnswer)
	switch err := c.receive(answer); {
	case err == nil && answer.Failure == "":
		return answer.Values, nil
	case err == nil && ctx.Err() != nil:
		return nil, fmt.Errorf("%w: %s", context.Cause(ctx), answer.Failure) // the failure names the members that were missing
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, fmt.Errorf("this task's supervisor did not answer: %w", err)
	default:
		return nil, errors.New(answer.Failure)
	}
}
