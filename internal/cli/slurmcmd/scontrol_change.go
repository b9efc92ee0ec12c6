package slurmcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/hostlist"
	"github.com/allot/allot/internal/compat/slurm/listing"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/compat/slurm/site"
)

// named returns the records of one id, of which there is at least one.
func (c *call) named(ctx context.Context, id string) ([]*listing.Record, error) {
	q := query{endedSince: ever}
	if err := q.addSelectors(id); err != nil {
		return nil, err
	} else if len(q.selectors) != 1 {
		return nil, fmt.Errorf("%q is not one job's id", id)
	}
	records, err := c.records(ctx, q)
	if err == nil && len(records) == 0 {
		return nil, fmt.Errorf("%w for job %s", errInvalidJob, id)
	}
	return ownElement(id, records), err
}

// eachNamed calls do with the records of each id, and goes on past a failure.
func (c *call) eachNamed(ctx context.Context, ids []string, do func([]*listing.Record) error) error {
	for i, id := range ids {
		if key, value, ok := strings.Cut(id, "="); ok && complete(key, "jobid") == "jobid" {
			ids[i] = value
		}
	}
	selectors, err := listing.ParseSelectors(ids...)
	if err == nil && len(selectors) == 0 {
		return errors.New("name a job")
	}
	for _, s := range selectors {
		records, failure := c.named(ctx, s.Text)
		if failure == nil {
			failure = do(records)
		}
		err = errors.Join(err, failure)
	}
	return err
}

// change applies a change to the job of some records. allot changes a job as a whole, so they must be all
// of it that has not ended.
func (c *call) change(ctx context.Context, records []*listing.Record, request *allotv1.UpdateJobRequest) error {
	request.Job = records[0].Job.GetId()
	live := slices.DeleteFunc(slices.Clone(records), func(r *listing.Record) bool { return r.State.Ended() })
	if len(live) == 0 {
		return fmt.Errorf("job %s has already finished", records[0].ID())
	} else if !isWholeJob(live) {
		return fmt.Errorf("not supported: a change to some elements of an array; name the whole of it, %d", request.Job)
	}
	_, err := c.api.UpdateJob(ctx, request)
	return err
}

func (c *call) hold(ctx context.Context, ids []string, held bool) error {
	return c.eachNamed(ctx, ids, func(records []*listing.Record) error {
		return c.change(ctx, records, &allotv1.UpdateJobRequest{Paused: &held})
	})
}

// requeue has what runs start again. Of a job that has ended, it retries what did not succeed.
func (c *call) requeue(ctx context.Context, ids []string, thenHold bool) error {
	return c.eachNamed(ctx, ids, func(records []*listing.Record) error {
		first := records[0]
		switch {
		case first.Stage.NoRequeue:
			return fmt.Errorf("job %s cannot be requeued: it has no script, or was submitted with --no-requeue", first.ID())
		case thenHold:
			if err := c.change(ctx, records, &allotv1.UpdateJobRequest{Paused: new(true)}); err != nil {
				return err
			}
		case !slices.ContainsFunc(records, func(r *listing.Record) bool { return !r.State.Ended() }):
			return c.retry(ctx, records)
		}
		for _, r := range records {
			request := &allotv1.RequeueJobRequest{Job: r.Job.GetId()}
			if r.InArray() {
				request.Element = new(int32(r.Element))
			}
			if r.State != listing.Running && r.State != listing.Completing {
				continue
			}
			if _, err := c.api.RequeueJob(ctx, request); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *call) retry(ctx context.Context, records []*listing.Record) error {
	id := records[0].Job.GetId()
	all, err := c.records(ctx, query{selectors: []listing.Selector{{Number: id}}, endedSince: ever})
	if err != nil {
		return err
	}
	undone := func(records []*listing.Record) (ids []string) {
		for _, r := range records {
			if r.State.Ended() && r.State != listing.Completed {
				ids = append(ids, r.ID())
			}
		}
		return ids
	}
	switch {
	case len(undone(records)) == 0:
		return fmt.Errorf("not supported: job %s has succeeded, and allot runs nothing twice that has; submit it again", records[0].ID())
	case !slices.Equal(undone(records), undone(all)):
		return fmt.Errorf("not supported: requeueing some of an array's failed elements; name the whole of it, %d, for all that failed", id)
	}
	_, err = c.api.RetryJob(ctx, &allotv1.RetryJobRequest{Job: id, Environ: os.Environ()})
	return err
}

// setting is a KEY=VALUE of update, with its key spelt out in lower case.
type setting struct{ key, value string }

func (c *call) update(ctx context.Context, words []string) error {
	var target setting
	var settings []setting
	for i := 0; i < len(words); i++ {
		key, value, ok := strings.Cut(words[i], "=")
		if !ok && i+1 < len(words) { // as in `update job 7`
			i++
			value = words[i]
		}
		s := setting{complete(key, "jobid", "nodename", "timelimit", "priority", "nice", "account", "qos", "state", "reason"), value}
		if s.key == "jobid" || s.key == "nodename" {
			target = s
		} else {
			settings = append(settings, s)
		}
	}
	switch {
	case target.key == "" || len(settings) == 0:
		return errors.New("update takes JobId=JOB or NodeName=NODES, and what to change")
	case target.key == "nodename":
		return c.updateNodes(ctx, target.value, settings)
	}
	return c.eachNamed(ctx, []string{target.value}, func(records []*listing.Record) error {
		request := &allotv1.UpdateJobRequest{}
		for _, s := range settings {
			if err := c.applySetting(ctx, request, records[0], s); err != nil {
				return fmt.Errorf("%s: %w", s.key, err)
			}
		}
		return c.change(ctx, records, request)
	})
}

func (c *call) applySetting(ctx context.Context, request *allotv1.UpdateJobRequest, r *listing.Record, s setting) error {
	switch s.key {
	case "timelimit", "timelimit+", "timelimit-":
		limit, err := newLimit(r.Limit(), strings.TrimPrefix(s.key, "timelimit")+s.value)
		request.Time = durationpb.New(limit)
		return err
	case "priority", "nice":
		n, err := strconv.ParseInt(s.value, 10, 32)
		if s.key == "nice" {
			n = -n
		}
		request.Priority = new(int32(n))
		return err
	case "account", "qos":
		cluster, err := c.site(ctx)
		if err != nil {
			return err
		}
		meaning := site.Account(cluster, s.value)
		if s.key == "qos" {
			meaning = site.QOS(cluster, s.value)
		}
		if meaning.GetQueue() == "" {
			return fmt.Errorf("%q stands for no queue", s.value)
		}
		request.Queue = new(meaning.GetQueue())
		return nil
	}
	return errors.New("not supported: a job's TimeLimit, Priority, Nice, Account and QOS can be changed")
}

// newLimit reads a time limit, or a change to the present one that begins with + or -.
func newLimit(present time.Duration, text string) (time.Duration, error) {
	unsigned := strings.TrimLeft(text, "+-")
	if text == unsigned || text == "-1" {
		return option.ParseLimit(text)
	}
	change, err := option.ParseLimit(unsigned)
	if text[0] == '-' {
		change = -change
	}
	if err == nil && (present == 0 || present+change <= 0) {
		return 0, errors.New("the job has no limit to change, or would have no time left")
	}
	return present + change, err
}

func (c *call) updateNodes(ctx context.Context, list string, settings []setting) error {
	var state, reason string
	for _, s := range settings {
		switch s.key {
		case "state":
			state = complete(s.value, "drain", "down", "resume", "undrain", "idle")
		case "reason":
			reason = s.value
		default:
			return fmt.Errorf("%s: not supported: a node's State and Reason can be changed", s.key)
		}
	}
	names, err := hostlist.Expand(list)
	if err == nil {
		err = c.connect(ctx)
	}
	for ; err == nil && len(names) > 0; names = names[1:] {
		switch state {
		case "drain", "down":
			_, err = c.api.DrainNode(ctx, &allotv1.DrainNodeRequest{Name: names[0], Evict: state == "down", Reason: reason})
		case "resume", "undrain", "idle":
			_, err = c.api.ResumeNode(ctx, &allotv1.ResumeNodeRequest{Name: names[0]})
		default:
			err = errors.New("a node's State is DRAIN, DOWN or RESUME")
		}
	}
	return err
}
