package member

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
)

const relayInterval = 500 * time.Millisecond

// relayOutput copies what executors print, which a Spark worker keeps in files
// under its work folder, until the returned function is called.
func relayOutput(work string, stdout, stderr io.Writer) (finish func()) {
	folder, open := os.DirFS(work), map[string]fs.File{}
	pass := func() {
		for name, to := range map[string]io.Writer{"stdout": stdout, "stderr": stderr} {
			paths, _ := fs.Glob(folder, path.Join("*", "*", name)) // APPLICATION/EXECUTOR/NAME
			for _, path := range paths {
				if open[path] == nil {
					file, err := folder.Open(path)
					if err != nil {
						continue
					}
					open[path] = file
				}
				_, _ = io.Copy(to, open[path]) // the next pass continues where this one stops
			}
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	var relaying sync.WaitGroup
	relaying.Go(func() {
		for pace.Sleep(ctx, relayInterval) {
			pass()
		}
	})
	return func() {
		stop()
		relaying.Wait()
		pass()
		for _, file := range open {
			file.Close()
		}
	}
}
