package fetch

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strconv"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
)

// Listing is the files of a job or a task.
type Listing struct {
	Files []*allotv1.TaskFile
	// OneTask says that the files go straight into the folder, and not below STAGE/TASK.
	OneTask bool
	// Sources has what was asked for, and then the jobs that it completes, the newest first.
	Sources []Source

	keptBy map[workdir.Digest]int64 // a job that has each content
}

// Source is what one job or task says of its files, less the notes on tasks that have run again since.
type Source struct {
	client.Ref
	Summary *allotv1.SummarizeFilesResponse
}

// List returns the files that a job or a task has kept. If the job has run the failed tasks of another again,
// the files of that one's other tasks are among them.
func List(ctx context.Context, api *client.Client, of client.Ref) (*Listing, error) {
	l := &Listing{keptBy: map[workdir.Digest]int64{}}
	var later *allotv1.GetJobResponse
	for {
		found, err := api.GetJob(ctx, &allotv1.GetJobRequest{Job: of.Job})
		if later != nil && (connect.CodeOf(err) == connect.CodeNotFound || err == nil && (!found.GetControlled() || found.GetJob().GetUser() != later.GetJob().GetUser())) {
			return l, nil
		} else if err != nil {
			return nil, err
		}
		ranAgain, err := tasksOf(later)
		if err != nil {
			return nil, err
		}
		l.OneTask = of.Task != nil || convert.CountsFromAPI(found.GetJob().GetCounts()).Total() == 1
		if err := l.add(ctx, api, of, ranAgain); err != nil {
			return nil, err
		}
		earlier := found.GetSpec().GetCompletes()
		if of.Task != nil || earlier <= 0 || earlier >= of.Job {
			return l, nil
		}
		of.Job, later = earlier, found
	}
}

// tasksOf returns a test for the tasks of a job, which may be nil.
func tasksOf(found *allotv1.GetJobResponse) (func(*allotv1.TaskRef) bool, error) {
	stages := map[string]func(index int) bool{}
	for i, message := range found.GetSpec().GetStages() {
		// A reply has no lines or rows, so only an array or `only` can say that a stage does not run whole.
		listed := func(int) bool { return true }
		if text := cmp.Or(message.GetOnly(), message.GetArray()); text != "" {
			array, err := job.ParseArray(text)
			if err != nil {
				return nil, err
			}
			stage := job.Stage{Sweep: job.Sweep{Array: array}}
			listed = func(index int) bool { _, has := stage.Ordinal(index); return has }
		}
		stages[found.GetJob().GetStages()[i].GetName()] = listed
		stages[""] = listed // a note names no stage if its job has only one
	}
	return func(task *allotv1.TaskRef) bool {
		listed := stages[task.GetStage()]
		return listed != nil && listed(int(task.GetIndex()))
	}, nil
}

// add lists the files of a job or a task, but for some tasks'.
func (l *Listing) add(ctx context.Context, api *client.Client, of client.Ref, leftOut func(*allotv1.TaskRef) bool) error {
	for request := (&allotv1.ListFilesRequest{Job: of.Job, Task: of.Task}); ; {
		page, err := api.ListFiles(ctx, request)
		if err != nil {
			return err
		}
		for _, entry := range page.GetFiles() {
			if !leftOut(entry.GetTask()) {
				l.Files, l.keptBy[workdir.Digest(entry.GetFile().GetSha256())] = append(l.Files, entry), of.Job
			}
		}
		request.PageToken = page.GetNextPageToken()
		if request.PageToken == "" {
			break
		}
	}
	summary, err := api.SummarizeFiles(ctx, &allotv1.SummarizeFilesRequest{Job: of.Job, Task: of.Task})
	if err != nil {
		return err
	}
	summary.Notes = slices.DeleteFunc(summary.Notes, func(note *allotv1.FileNote) bool {
		if !leftOut(note.GetTask()) {
			return false
		}
		summary.NoteCount--
		if note.GetDir() != "" {
			summary.LeftCount--
		}
		return true
	})
	l.Sources = append(l.Sources, Source{of, summary})
	return nil
}

// Folder returns where a task's files go, relative to the folder of the whole listing.
func (l *Listing) Folder(task *allotv1.TaskRef) string {
	if l.OneTask {
		return "."
	}
	return filepath.Join(task.GetStage(), strconv.FormatInt(task.GetIndex(), 10))
}

// Bytes returns the size of all the files.
func (l *Listing) Bytes() (total int64) {
	for _, file := range l.Files {
		total += file.GetFile().GetSize()
	}
	return total
}
