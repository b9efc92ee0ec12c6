package step

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/allocation"
	"github.com/allot/allot/internal/compat/slurm/filename"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/model/job"
)

// maxLine is how much of a line is held back, so that it is not mixed with another task's.
const maxLine = 64 << 10

// output says where the output of a step's tasks goes. A file of one task or node is written there, and
// any other by srun.
type output struct {
	options *option.Options
	appends bool
	tasks   int
	files   map[string]*os.File
	broken  chan struct{} // ready once nobody reads srun's own output

	mu       sync.Mutex // held for each write
	complain sync.Once
}

func newOutput(o *option.Options, step *allotv1.Step) *output {
	a := step.Allocation
	return &output{
		options: o, appends: job.OpenMode(cmp.Or(o.OpenMode, a.Spec.OpenMode)).Appends(int(a.Restarts)),
		tasks: len(allocation.Tasks(step)), files: map[string]*os.File{}, broken: make(chan struct{}, 1),
	}
}

// route returns the printer of a task's output, and names in files those that its node is to write.
func (o *output) route(t allocation.Task, files *allotv1.StepTask) (_ *printer, err error) {
	stdout, stderr := o.options.Output, cmp.Or(o.options.Error, o.options.Output)
	if filename.PerTask(stdout) && filename.PerTask(stderr) && !o.options.Label {
		files.Output, files.Error, files.Append = filename.Expand(stdout, t.Values()), filename.Expand(stderr, t.Values()), o.appends
	}
	p := &printer{output: o, byLine: o.options.Label || o.tasks > 1 && !o.options.Unbuffered}
	if o.options.Label {
		p.label = fmt.Sprintf("%*d: ", len(strconv.Itoa(o.tasks-1)), t.Rank)
	}
	if files.Output != "" {
		stdout, stderr = "", "" // all that comes is why the task cannot start
	}
	p.to[0], err = o.writer(stdout, t, os.Stdout)
	if err == nil {
		p.to[1], err = o.writer(stderr, t, os.Stderr)
	}
	return p, err
}

// writer returns what a pattern means for a task. A number means that only that task is heard.
func (o *output) writer(pattern string, t allocation.Task, own io.Writer) (io.Writer, error) {
	rank, err := strconv.Atoi(pattern)
	switch isRank := err == nil && rank < o.tasks; {
	case pattern == "" || strings.EqualFold(pattern, "all") || isRank && rank == t.Rank:
		return own, nil
	case isRank || strings.EqualFold(pattern, "none"):
		return io.Discard, nil
	}
	path := localPath(o.options, pattern, t)
	if file := o.files[path]; file != nil {
		return file, nil
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if !o.appends {
		flags |= os.O_TRUNC
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	o.files[path], err = os.OpenFile(path, flags, 0o666)
	return o.files[path], err
}

// localPath returns the path of a task's file for srun itself to open.
func localPath(o *option.Options, pattern string, t allocation.Task) string {
	path := filename.Expand(pattern, t.Values())
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(o.Chdir, path)
}

// write drops what cannot be written, since a full disk is no reason to end the tasks.
func (o *output) write(to io.Writer, data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch _, err := to.Write(data); {
	case errors.Is(err, syscall.EPIPE):
		select {
		case o.broken <- struct{}{}:
		default:
		}
	case err != nil:
		o.complain.Do(func() { fmt.Fprintf(os.Stderr, "srun: error: some output is lost: %v\n", err) })
	}
}

func (o *output) close() {
	for _, file := range o.files {
		file.Close() // does nothing if it is nil
	}
}

// printer prints one task's stdout and stderr.
type printer struct {
	output *output
	to     [2]io.Writer
	label  string
	byLine bool
	held   [2][]byte // the beginnings of lines
}

func discard() *printer {
	return &printer{output: new(output), to: [2]io.Writer{io.Discard, io.Discard}}
}

func (p *printer) print(stderr bool, data []byte) {
	i := 0
	if stderr {
		i = 1
	}
	if !p.byLine {
		p.output.write(p.to[i], data)
		return
	}
	text := append(p.held[i], data...) //nolint:gocritic // held takes what is left of it
	whole := bytes.LastIndexByte(text, '\n') + 1
	if len(text)-whole > maxLine {
		whole = len(text)
	}
	p.printLines(p.to[i], text[:whole])
	p.held[i] = append(text[:0], text[whole:]...)
}

// flush prints the lines that the task has left unfinished.
func (p *printer) flush() {
	for i, rest := range p.held {
		p.printLines(p.to[i], rest)
	}
}

func (p *printer) printLines(to io.Writer, text []byte) {
	if p.label != "" {
		var labelled []byte
		for line := range bytes.Lines(text) {
			labelled = fmt.Appendf(labelled, "%s%s\n", p.label, bytes.TrimSuffix(line, []byte("\n")))
		}
		text = labelled
	}
	if len(text) > 0 {
		p.output.write(to, text)
	}
}
