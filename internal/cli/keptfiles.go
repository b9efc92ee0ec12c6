package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/fetch"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
)

// This file has what commands other than fetch say and do about the files that a job has kept.

// summaryWait bounds the wait for a server that has gone just as the job ended.
const summaryWait = 10 * time.Second

// summarizeFiles returns nil if there is nothing to say, or if the caller may not know it.
func summarizeFiles(ctx context.Context, api *client.Client, of client.Ref) *view.Files {
	ctx, cancel := context.WithTimeout(ctx, summaryWait)
	defer cancel()
	summary, _ := api.SummarizeFiles(ctx, &allotv1.SummarizeFilesRequest{Job: of.Job, Task: of.Task})
	return view.NewFiles(summary)
}

// noteFiles says what a job or a task has kept, and how to fetch it.
func noteFiles(ctx context.Context, api *client.Client, console *term.Console, of client.Ref) {
	for _, line := range summarizeFiles(ctx, api, of).Lines(of) {
		console.WithTimeout(func() { console.Note("%s", line) })
	}
}

// rescueFiles brings the files of a job with a snapshot out of a throw-away cluster, into a new folder in
// the current directory.
func (r *runner) rescueFiles(ctx context.Context, api *client.Client, of client.Ref) error {
	for _, line := range summarizeFiles(ctx, api, of).Notes(of) {
		r.console.Note("%s", line)
	}
	listing, err := fetch.List(ctx, api, of)
	if err != nil || len(listing.Files) == 0 {
		return err
	}
	dir, err := os.MkdirTemp(".", "allot-files-"+time.Now().Format("20060102-150405-"))
	if err != nil {
		return err
	}
	if err := fetchInto(r.cmd, api, r.console, listing, filepath.Clean(dir), false); err != nil {
		return err
	}
	// This keeps the folder out of later snapshots. If the task has written such a file, that one stays.
	if ignore, err := os.OpenFile(filepath.Join(dir, ".gitignore"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
		defer ignore.Close()
		fmt.Fprintln(ignore, "*")
	}
	return nil
}
