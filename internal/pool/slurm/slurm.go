// Package slurm provisions workers from Slurm as batch jobs, through sbatch, squeue
// and scancel. It stores nothing: a job's name says whose worker it is.
package slurm

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/pool"
)

// Engine is one pool's jobs.
type Engine struct {
	settings Settings
	user     submitter
	suffix   string // what follows a worker's name in the name of its job

	jobs     []batchJob // as last listed
	listedAt time.Time  // zero if a job has been submitted or cancelled since
	hidden   map[string]bool
}

var (
	_ pool.Engine  = (*Engine)(nil)
	_ pool.Limiter = (*Engine)(nil)
	_ pool.Checker = (*Engine)(nil)
)

// New returns an engine that runs Slurm's commands from PATH.
func New(settings Settings, host pool.Host) (*Engine, error) {
	user, err := newSubmitter(settings.User)
	if err == nil && settings.AllotPath == "" {
		settings.AllotPath, err = os.Executable()
	}
	if err != nil {
		return nil, err
	}
	suffix := fmt.Sprintf(".%s.%s.allot", host.Pool, host.Cluster)
	return &Engine{settings: settings, user: user, suffix: suffix, hidden: map[string]bool{}}, nil
}

// Start submits a job.
func (e *Engine) Start(ctx context.Context, worker pool.Worker) error {
	e.listedAt = time.Time{}
	return e.submit(ctx, worker)
}

// Check has the controller judge a job, and not queue it.
func (e *Engine) Check(ctx context.Context, size pool.Size) error {
	return e.submit(ctx, pool.Worker{Name: "check", Size: size}, "--test-only")
}

// submit runs sbatch. The job's environment, with the token, reaches it through a pipe.
func (e *Engine) submit(ctx context.Context, worker pool.Worker, options ...string) error {
	environment, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer environment.Close()
	go func() {
		defer w.Close()
		_, _ = w.WriteString(jobEnvironment(e.user, worker.Env)) // this fails only if sbatch has failed too
	}()
	args := append(sbatchArgs(e.settings, worker.Name+e.suffix, worker.Size), options...)
	_, err = e.user.run(ctx, "sbatch", args, script(e.settings, worker.Args), environment)
	if err != nil && strings.Contains(err.Error(), "Memory specification can not be satisfied") {
		return fmt.Errorf("%w; if this Slurm counts no memory, add --mem=0 to sbatch_args", err)
	}
	return err
}

// Stop cancels a job by its name, which also finds a job whose sbatch timed out.
func (e *Engine) Stop(ctx context.Context, name string) error {
	if i := slices.IndexFunc(e.jobs, func(j batchJob) bool { return j.worker == name }); i >= 0 {
		switch job := e.jobs[i]; {
		case job.phase() == pool.Ended:
			e.hidden[name] = true // squeue lists it for some minutes more
			return nil
		case job.state == "COMPLETING":
			return nil
		}
	}
	e.listedAt = time.Time{}
	_, err := e.user.run(ctx, "scancel", []string{"--quiet", e.userOption(), "--name=" + name + e.suffix}, "")
	return err
}

// List asks the controller at most once in Settings.Poll, and again after each Start or Stop.
func (e *Engine) List(ctx context.Context) ([]pool.Status, error) {
	if time.Since(e.listedAt) >= e.settings.Poll {
		if err := e.refresh(ctx); err != nil {
			return nil, err
		}
	}
	var list []pool.Status
	for _, job := range e.jobs {
		if !e.hidden[job.worker] {
			list = append(list, job.status(e.settings.Output))
		}
	}
	return list, nil
}

// Lifetime is a job's time limit, which a partition's default or a site's rule may have set.
func (e *Engine) Lifetime() (longest time.Duration) {
	for _, job := range e.jobs {
		if job.phase() != pool.Ended {
			longest = max(longest, job.limit)
		}
	}
	return longest
}

func (e *Engine) refresh(ctx context.Context) error {
	text, err := e.user.run(ctx, "squeue", []string{"--noheader", "--all", "--states=all", e.userOption(), "--Format=" + queueFormat}, "")
	if err != nil {
		return err
	}
	jobs, err := parseQueue(text, e.suffix)
	if err != nil {
		return err
	}
	hidden := map[string]bool{}
	for _, job := range jobs {
		hidden[job.worker] = e.hidden[job.worker] && job.phase() == pool.Ended
	}
	e.jobs, e.listedAt, e.hidden = jobs, time.Now(), hidden
	return nil
}

func (e *Engine) userOption() string { return "--user=" + strconv.Itoa(e.user.UID) }

// Close leaves the jobs as they are.
func (e *Engine) Close() {}
