package slurmcmd

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/compat/slurm/hostlist"
	"github.com/allot/allot/internal/compat/slurm/listing"
	"github.com/allot/allot/internal/protocol/convert"
)

// minJobAge is how long squeue and scontrol list a job that has ended, as in Slurm.
const minJobAge = 5 * time.Minute

// ever is before any job.
var ever = time.Unix(1, 0)

// query selects records. A list that is empty selects all.
type query struct {
	selectors  []listing.Selector
	endedSince time.Time // zero for none that have ended
	ungrouped  bool

	mine                                           bool
	users, names, partitions, accounts, qos, nodes []string
	states                                         []listing.State
}

func (q *query) addSelectors(list string) error {
	selectors, err := listing.ParseSelectors(list)
	q.selectors = append(q.selectors, selectors...)
	return err
}

func (q *query) addNodes(list string) error {
	nodes, err := hostlist.Expand(list)
	q.nodes = append(q.nodes, nodes...)
	return err
}

// setUsers takes names or uids.
func (q *query) setUsers(list string) error {
	q.users = getopt.Items(list)
	for i, name := range q.users {
		if uid, err := strconv.Atoi(name); err == nil {
			if user, err := unixuser.LookupID(uid); err == nil {
				q.users[i] = user.Name
			}
		}
	}
	return nil
}

// admits applies all of q but its selectors and its states.
func (q *query) admits(r *listing.Record) bool {
	has := func(list []string, item string) bool { return len(list) == 0 || slices.Contains(list, item) }
	return has(q.users, r.Job.GetUser()) && has(q.names, r.Name()) && has(q.partitions, r.Partition()) && has(q.qos, r.QOS()) &&
		(len(q.accounts) == 0 || slices.ContainsFunc(q.accounts, r.HasAccount)) && (len(q.nodes) == 0 || r.RunsOn(q.nodes)) &&
		(!r.State.Ended() || !q.endedSince.IsZero() && (r.Ended().IsZero() || !r.Ended().Before(q.endedSince)))
}

// records returns what q selects, by job and element.
func (c *call) records(ctx context.Context, q query) (records []*listing.Record, err error) {
	if err := c.connect(ctx); err != nil {
		return nil, err
	}
	if q.mine {
		server, err := c.api.GetServer(ctx, &allotv1.GetServerRequest{})
		if err != nil {
			return nil, err
		}
		q.users = []string{server.GetUser()}
	}
	details, err := c.details(ctx, q)
	if err != nil {
		return nil, err
	}
	for _, id := range slices.Sorted(maps.Keys(details)) {
		detail := details[id]
		if err := c.completeAttempts(ctx, detail, !q.endedSince.IsZero()); err != nil {
			return nil, err
		}
		found, err := listing.Records(detail, q.selectors, q.ungrouped)
		if err != nil {
			return nil, err
		}
		records = append(records, slices.DeleteFunc(found, func(r *listing.Record) bool {
			return !q.admits(r) || len(q.states) > 0 && !slices.Contains(q.states, r.State)
		})...)
	}
	return records, nil
}

func (c *call) details(ctx context.Context, q query) (map[int64]*allotv1.JobDetail, error) {
	const numbersAtOnce = 1000
	request := &allotv1.ListJobDetailsRequest{EndedSince: convert.TimeToAPI(q.endedSince)}
	if len(q.users) == 1 {
		request.User = q.users[0]
	}
	if len(q.names) == 1 {
		request.Name = q.names[0]
	}
	details := map[int64]*allotv1.JobDetail{}
	for rest := q.selectors; ; {
		request.Numbers, request.After = nil, 0
		for ; len(rest) > 0 && len(request.Numbers) < numbersAtOnce; rest = rest[1:] {
			request.Numbers = append(request.Numbers, rest[0].Number)
		}
		for more := true; more; {
			page, err := c.api.ListJobDetails(ctx, request)
			if err != nil {
				return nil, err
			}
			for _, detail := range page.GetJobs() {
				request.After = detail.GetJob().GetId()
				details[request.After] = detail
			}
			more = page.GetMore()
		}
		if len(rest) == 0 {
			return details, nil
		}
	}
}

func (c *call) completeAttempts(ctx context.Context, detail *allotv1.JobDetail, withEnded bool) error {
	if !detail.GetMoreAttempts() {
		return nil
	}
	request := &allotv1.ListAttemptsRequest{Job: detail.GetJob().GetId(), After: detail.Attempts[len(detail.Attempts)-1].GetId()}
	if !withEnded {
		request.Outcomes = []allotv1.Outcome{allotv1.Outcome_OUTCOME_RUNNING}
	}
	rest, err := c.api.AllAttempts(ctx, request)
	detail.Attempts = append(detail.Attempts, rest...)
	return err
}

// view returns what one listing needs beside its records.
func (c *call) view(ctx context.Context) *listing.View {
	return &listing.View{
		Now: time.Now(), TimeFormat: os.Getenv("SLURM_TIME_FORMAT"),
		Explain: c.explainer(ctx, false), Estimate: c.explainer(ctx, true),
		Account: func(name string) (uid, gid, group string) {
			user, err := unixuser.Lookup(name)
			if err != nil {
				return "65534", "65534", "nobody"
			}
			return strconv.Itoa(user.UID), strconv.Itoa(user.GID), user.Groups[0]
		},
	}
}

// explainer returns a function that asks for each job's waits once.
func (c *call) explainer(ctx context.Context, estimate bool) func(int64) []*allotv1.Wait {
	// Each explanation is a what-if on the server. Behind so many jobs, the reason is Priority anyway.
	const mostExplained = 500
	// A server that is slow to estimate would be so for every job.
	const patience = 10 * time.Second
	waits, spent := map[int64][]*allotv1.Wait{}, time.Duration(0)
	return func(id int64) []*allotv1.Wait {
		if _, known := waits[id]; !known && len(waits) < mostExplained && (!estimate || spent < patience) {
			began := time.Now()
			answer, _ := c.api.ExplainJob(ctx, &allotv1.ExplainJobRequest{Job: id, Estimate: estimate}) // the listing is of use without it
			waits[id], spent = answer.GetWaits(), spent+time.Since(began)
		}
		return waits[id]
	}
}

// formatChoice is a format that was given by letters (-o) or by names (-O). The last one counts.
type formatChoice struct {
	text    string
	byNames bool
}

func (f *formatChoice) options() getopt.Table {
	set := func(byNames bool) func(string) error {
		return func(text string) error { *f = formatChoice{text, byNames}; return nil }
	}
	return getopt.Table{{Names: "format|o=", Set: set(false)}, {Names: "Format|O=", Set: set(true)}}
}

func parseFormat[T any](fields listing.Fields[T], choice formatChoice, byDefault string) (listing.Format[T], error) {
	switch {
	case strings.TrimSpace(choice.text) == "":
		return fields.ParseLetters(byDefault)
	case choice.byNames:
		return fields.ParseNames(choice.text)
	}
	return fields.ParseLetters(choice.text)
}

// repeat prints a listing once or, as --iterate asks, every so many seconds.
func (c *call) repeat(seconds int, dated bool, list func() error) error {
	for {
		if dated {
			fmt.Fprintln(c.out, time.Now().Format("Mon Jan 02 15:04:05 2006"))
		}
		if err := list(); err != nil || seconds <= 0 {
			return err
		}
		fmt.Fprintln(c.out)
		if err := c.out.Flush(); err != nil {
			return err
		}
		time.Sleep(time.Duration(seconds) * time.Second)
	}
}
