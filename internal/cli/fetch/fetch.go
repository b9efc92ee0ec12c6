// Package fetch brings the files that tasks have kept into a local folder.
package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/files/kept"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/protocol/convert"
)

const (
	filesAtOnce = 4
	// Progress is redrawn on a terminal, and elsewhere noted now and then.
	redrawEvery, noteEvery = 200 * time.Millisecond, 10 * time.Second
)

// Outcome is what became of a listing's files.
type Outcome struct {
	Fetched, Present int // how many were written, and how many were there already
	Bytes            int64
	Failures         []error // one for each of the others
}

// Into writes the files below dir, which it makes if need be. It goes on where an earlier call broke off.
// Unless told to overwrite, it leaves alone a file that differs. A file that fails does not stop the others,
// but losing the server does.
func (l *Listing) Into(ctx context.Context, api *client.Client, console *term.Console, dir string, overwrite bool) (outcome Outcome, _ error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return outcome, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return outcome, err
	}
	defer root.Close()
	var done atomic.Int64
	target := kept.Target{Root: root, Progress: func(bytes int64) { done.Add(bytes) }}
	target.Read = func(ctx context.Context, digest workdir.Digest, offset int64) ([]byte, error) {
		answer, err := api.ReadFile(ctx, &allotv1.ReadFileRequest{Job: l.keptBy[digest], Sha256: string(digest), Offset: offset})
		return answer.GetData(), err
	}
	if overwrite {
		target.Overwrite = kept.Files
	}

	whole := ctx
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(filesAtOnce)
	var (
		shown sync.WaitGroup
		mu    sync.Mutex // guards outcome
	)
	defer shown.Wait()
	shown.Go(func() { showProgress(ctx, console, &done, l.Bytes()) })
	for i := 0; i < len(l.Files) && ctx.Err() == nil; i++ {
		file := l.Files[i]
		group.Go(func() error {
			written, err := target.Put(ctx, l.Folder(file.GetTask()), convert.FileFromAPI(file.GetFile()))
			if ctx.Err() != nil || connect.CodeOf(err) == connect.CodeUnavailable {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			outcome.count(file.GetFile(), written, err)
			return nil
		})
	}

	err = group.Wait()
	return outcome, cmp.Or(err, whole.Err())
}

func (o *Outcome) count(file *allotv1.File, written bool, err error) {
	switch {
	case err != nil:
		o.Failures = append(o.Failures, err)
	case written:
		o.Fetched, o.Bytes = o.Fetched+1, o.Bytes+file.GetSize()
	default:
		o.Present++
	}
}

// Differing reports whether a file was not fetched because another is in its place.
func (o Outcome) Differing() bool { return errors.Is(errors.Join(o.Failures...), kept.ErrDiffers) }

func showProgress(ctx context.Context, console *term.Console, done *atomic.Int64, total int64) {
	defer console.SetStatus("")
	for noted := time.Now(); pace.Sleep(ctx, redrawEvery); {
		line := fmt.Sprintf("fetching: %s of %s, %d%%", workdir.FormatSize(done.Load()), workdir.FormatSize(total), 100*done.Load()/max(total, 1))
		if width := term.StatusWidth(); width > 0 {
			console.SetStatus(line[:min(len(line), width)])
		} else if time.Since(noted) > noteEvery {
			noted = time.Now()
			console.Note("%s", line)
		}
	}
}
