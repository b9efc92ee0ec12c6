// Package step is the client's side of an allocation of Slurm's. It runs steps there, as srun does (run,
// request, output, input), signals them (job), and holds an allocation that has no script (hold).
//
// A step is a stream to the allocation's leader, which gives it a number and its resources. Each of its
// tasks is a stream to that task's node, like a command of `allot exec`.
package step

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/protocol/duplex"
)

// signalPause is the time between looks for a signal, while resources cannot be given back.
const signalPause = 100 * time.Millisecond

// Job is a running allocation.
type Job struct {
	API *client.Client
	ID  int64

	stage    string          // the allocation's; empty in a job of one stage
	attempts map[int32]int64 // by position, as far as they are known
}

// NewJob returns the allocation that has these attempts, by position.
func NewJob(api *client.Client, id int64, attempts []*allotv1.Attempt) *Job {
	j := &Job{API: api, ID: id, attempts: map[int32]int64{}}
	for position, attempt := range attempts {
		j.stage, j.attempts[int32(position)] = attempt.Stage, attempt.Id
	}
	return j
}

// Current returns the allocation that Slurm's variables name, if this process runs in it. It needs no
// server. Otherwise it returns nil.
func Current(api *client.Client) *Job {
	inside, own := api.Address.Inside, os.Getenv("ALLOT_JOB")
	id, err := strconv.ParseInt(own, 10, 64)
	if inside == nil || err != nil || own != cmp.Or(os.Getenv("SLURM_ARRAY_JOB_ID"), os.Getenv("SLURM_JOB_ID")) {
		return nil
	}
	return &Job{API: api, ID: id, stage: os.Getenv("ALLOT_STAGE"), attempts: map[int32]int64{int32(inside.Position): inside.Attempt}}
}

// attemptAt returns the attempt on the allocation's node at a position.
func (j *Job) attemptAt(ctx context.Context, position int32) (int64, error) {
	if attempt, known := j.attempts[position]; known {
		return attempt, nil
	}
	running, err := j.API.AllAttempts(ctx, &allotv1.ListAttemptsRequest{Job: j.ID, Outcomes: []allotv1.Outcome{allotv1.Outcome_OUTCOME_RUNNING}})
	if err != nil {
		return 0, err
	}
	j.attempts = map[int32]int64{}
	for _, attempt := range running {
		if j.stage == "" || j.stage == attempt.Stage {
			j.attempts[int32(attempt.Task)] = attempt.Id
		}
	}
	if attempt, known := j.attempts[position]; known {
		return attempt, nil
	}
	return 0, fmt.Errorf("job %d is not running", j.ID)
}

// stream is a stream that is being carried.
type stream struct {
	*client.Stream

	carried chan struct{}
}

func open(ctx context.Context, api *client.Client, job int64, opening *allotv1.Opening) *stream {
	s := &stream{client.NewStream(job, opening), make(chan struct{})}
	go func() {
		defer close(s.carried)
		api.Carry(ctx, s.Stream)
	}()
	return s
}

// hangUp closes the stream, and returns once the other end has heard of that, or ctx has ended.
func (s *stream) hangUp(ctx context.Context) {
	s.Close(duplex.HangUp{})
	select {
	case <-s.carried:
	case <-ctx.Done():
	}
}

// giveBack ends a stream that holds resources, with an exit code, and returns once the other end has read
// that. It waits out an outage, since they would stay taken until the stream expired, and calls delayed
// if there is one. It gives up soon if signals has had one that ends a command.
func (s *stream) giveBack(code int, signals <-chan os.Signal, delayed func()) {
	s.Finish(int32(code))
	if s.FlushFor(leaveWait) {
		return
	}
	delayed()
	for !s.FlushFor(signalPause) {
		for range len(signals) {
			if isTerminating(<-signals) {
				return
			}
		}
	}
}

// readAnswer reads the one message that the other end sends. It passes the notes before it to onNote.
func (s *stream) readAnswer(answer proto.Message, onNote func(string)) error {
	var data []byte
	for {
		switch piece, err := s.Read(); {
		case err != nil:
			return err
		case piece.EOF:
			return proto.Unmarshal(data, answer)
		case piece.Stderr:
			onNote(string(piece.Data))
		default:
			data = append(data, piece.Data...)
		}
	}
}

// Signal sends a signal on each node of an allocation, given by its attempt. An attempt that has ended is
// passed over.
func Signal(ctx context.Context, api *client.Client, job int64, attempts []int64, request *allotv1.SignalRequest) error {
	failures := make([]error, len(attempts))
	var sending sync.WaitGroup
	for i, attempt := range attempts {
		sending.Go(func() {
			s := open(ctx, api, job, &allotv1.Opening{Attempt: attempt, Signal: request})
			defer s.hangUp(ctx)
			if _, err := s.Read(); duplex.CauseOf(err) != allotv1.HangUpCause_HANG_UP_CAUSE_ENDED {
				failures[i] = err
			}
		})
	}
	sending.Wait()
	return errors.Join(failures...)
}
