package follow

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

// maxAttemptNotes bounds the notes on single attempts, so that a job that fails
// everywhere does not bury its own output.
const maxAttemptNotes = 20

// resizedAway begins the note of a member that its gang no longer wants.
const resizedAway = "its gang was resized"

// Style is how the user wants tasks' output printed.
type Style struct {
	prefix bool // start each line with its task
	JSON   bool
}

// BindFlags adds --prefix and --json to flags.
func (s *Style) BindFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&s.prefix, "prefix", false, "start each line of output with its task and parameters")
	flags.BoolVar(&s.JSON, "json", false, "print each line of output as a JSON object")
}

// printer prints attempts' output, with notes when they fail or start again. The bytes of a single task
// pass untouched; those of several tasks pass in whole lines.
type printer struct {
	Style
	console *term.Console
	target  client.Ref

	job        *allotv1.Job
	open       map[int64]*attemptOutput
	latest     int64 // the id of the last attempt to start
	printed    bool  // some attempt has had output
	integrity  integrity
	attempts   int
	notes      int
	failedLast bool // the last attempt to end failed, and a note has said so

	firstTask taskKey
	several   bool                 // it has met another task too, which an elastic gang's counts may no longer show
	elastic   map[string]time.Time // for each stage that is known to be elastic, when its rank 0 last started
}

// attemptOutput is how far the output of a running attempt has been printed.
type attemptOutput struct {
	attempt    *allotv1.Attempt
	offset     int64
	shown      int64 // the bytes that were printed, without the supervisor's lines
	stdout     printout
	earlier    earlierAttempt // of its task, once it has printed to stdout
	cut        bool
	midLine    bool          // the attempt was joined late, so the rest of its current line is left out
	lastStderr []byte        // the latest chunk of stderr
	lines      [2]lineWriter // by stream
}

// lineView is a line of output in JSON.
type lineView struct {
	Job     int64             `json:"job"`
	Stage   string            `json:"stage"`
	Task    int64             `json:"task"`
	Params  map[string]string `json:"params,omitempty"`
	Attempt int32             `json:"attempt"`
	Stream  string            `json:"stream"`
	Text    string            `json:"text"`
}

func newPrinter(console *term.Console, target client.Ref, style Style) *printer {
	return &printer{Style: style, console: console, target: target, open: map[int64]*attemptOutput{}, integrity: newIntegrity()}
}

// add prints the next event of the watch.
func (p *printer) add(event *allotv1.WatchEvent) {
	switch event := event.GetEvent().(type) {
	case *allotv1.WatchEvent_Started:
		p.started(event.Started)
	case *allotv1.WatchEvent_Output:
		p.output(event.Output)
	case *allotv1.WatchEvent_Ended:
		p.ended(event.Ended)
	}
}

// cursor returns the place from which a new watch continues what has been printed.
func (p *printer) cursor() *allotv1.Cursor {
	cursor := &allotv1.Cursor{LastAttempt: p.latest, Offsets: map[int64]int64{}}
	for id, out := range p.open {
		cursor.Offsets[id] = out.offset
	}
	return cursor
}

// finish prints the unfinished lines of attempts that still run.
func (p *printer) finish() {
	for _, id := range slices.Sorted(maps.Keys(p.open)) {
		p.close(id)
	}
}

// submitted tells the printer what the command that submitted the job knows of it.
func (p *printer) submitted(spec *job.Spec) {
	p.integrity.submitted(spec)
	p.elastic = map[string]time.Time{}
	for i := range spec.Stages {
		if stage := &spec.Stages[i]; stage.Elastic() {
			p.elastic[stage.Name] = time.Time{}
		}
	}
}

func (p *printer) oneTask() bool { return p.target.Task != nil || p.jobIsOneTask() }

func (p *printer) jobIsOneTask() bool {
	return !p.several && convert.CountsFromAPI(p.job.GetCounts()).Total() == 1
}

func (p *printer) started(attempt *allotv1.Attempt) {
	p.resume(attempt, 0)
	began, elastic := p.elastic[attempt.GetStage()]
	if elastic && attempt.GetTask() == 0 {
		began = attempt.GetStartTime().AsTime()
		p.elastic[attempt.GetStage()] = began
	}
	switch {
	case elastic && attempt.GetStartTime().AsTime().After(began):
		p.note(attempt, "joins its gang on "+attempt.GetNode())
	case attempt.GetNumber() > 1:
		p.note(attempt, "starts on "+attempt.GetNode())
	}
}

// resume prepares to print an attempt's output from an offset on.
func (p *printer) resume(attempt *allotv1.Attempt, offset int64) {
	out := &attemptOutput{attempt: attempt, offset: offset, midLine: offset > 0}
	for _, to := range []term.Stream{term.Stdout, term.Stderr} {
		lines := &out.lines[to]
		lines.emit = func(text []byte) { p.console.Write(to, text) }
		switch {
		case p.JSON:
			lines.emit = func(text []byte) { p.writeJSON(attempt, to, text) }
		case p.prefix:
			lines.prefix = fmt.Appendf(nil, "[%s] ", strings.TrimSpace(client.TaskOf(p.job, attempt).ID()+" "+view.BriefParams(attempt.GetParams())))
		}
	}
	p.open[attempt.GetId()] = out
	p.latest = max(p.latest, attempt.GetId())
	if task := (taskKey{attempt.GetStage(), attempt.GetTask()}); p.attempts == 0 {
		p.firstTask = task
	} else if task != p.firstTask {
		p.several = true
	}
	p.attempts++
}

func (p *printer) output(chunk *allotv1.Output) {
	out := p.open[chunk.GetAttempt()]
	if chunk.GetSkipped() {
		out.offset = chunk.GetOffset()
		return
	}
	missing := max(chunk.GetOffset()-out.offset, 0)
	p.integrity.missing += missing
	if chunk.GetLoss() != "" {
		p.note(out.attempt, fmt.Sprintf("printed %d bytes that are not here: %s", missing, chunk.GetLoss()))
		out.offset = chunk.GetOffset()
		return
	}
	to := term.Stdout
	if chunk.GetStderr() {
		to, out.lastStderr = term.Stderr, chunk.GetData()
	}
	write := out.lines[to].write
	if p.oneTask() && p.Style == (Style{}) {
		write = out.lines[to].emit
	}
	if missing > 0 {
		write([]byte(tasklog.CutMark(missing)))
		// The mark went to a file or a pipe, where the user may never see it.
		if !out.cut && to == term.Stdout && !p.console.Shared {
			p.note(out.attempt, "printed more than its log could keep, so some of its output is missing here")
		}
		out.cut = true
	}
	data := chunk.GetData()
	if out.midLine {
		data, out.midLine = data[bytes.IndexByte(data, '\n')+1:], false
	}
	write(data)
	if to == term.Stdout {
		p.integrity.printed(out, data)
	}
	p.printed = true
	out.shown += ownBytes(chunk)
	out.offset = chunk.GetOffset() + int64(len(chunk.GetData()))
}

func (p *printer) writeJSON(attempt *allotv1.Attempt, from term.Stream, text []byte) {
	v := lineView{attempt.GetJob(), attempt.GetStage(), attempt.GetTask(), report.Params(attempt.GetParams()), attempt.GetNumber(), from.String(), ""}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	for line := range bytes.Lines(text) {
		v.Text = string(line)
		_ = encoder.Encode(v) // numbers and strings cannot fail
	}
	p.console.Write(term.Stdout, encoded.Bytes())
}

func (p *printer) ended(attempt *allotv1.Attempt) {
	note := attempt.GetNote()
	if bytes.Contains(p.open[attempt.GetId()].lastStderr, []byte(note)) {
		note = "" // its supervisor has just said so
	}
	p.integrity.ended(attempt, p.open[attempt.GetId()])
	p.close(attempt.GetId())
	outcome := convert.OutcomeFromAPI(attempt.GetOutcome())
	p.failedLast = outcome == job.OutcomeFailed
	switch outcome {
	case job.OutcomeFailed:
		p.note(attempt, view.Because(view.FailedWith(attempt), note))
	case job.OutcomeEvicted, job.OutcomeLost, job.OutcomeRequeued:
		p.note(attempt, view.Because("was "+string(outcome), note))
	case job.OutcomeCancelled:
		if strings.HasPrefix(attempt.GetNote(), resizedAway) {
			p.note(attempt, view.Because("has left its gang", note))
		}
	default:
	}
}

func (p *printer) close(id int64) {
	p.open[id].lines[term.Stdout].finish()
	p.open[id].lines[term.Stderr].finish()
	delete(p.open, id)
}

func (p *printer) note(attempt *allotv1.Attempt, predicate string) {
	subject := client.TaskOf(p.job, attempt).String()
	if p.jobIsOneTask() {
		subject = client.Ref{Job: attempt.GetJob()}.String()
	}
	subject = view.WithParams(subject, attempt.GetParams())
	if attempt.GetNumber() > 1 {
		subject = fmt.Sprintf("attempt %d of %s", attempt.GetNumber(), subject)
	}
	p.notes++
	switch {
	case p.notes <= maxAttemptNotes || p.oneTask():
		p.console.Note("%s %s", subject, predicate)
	case p.notes == maxAttemptNotes+1:
		p.console.Note("no more notes on single tasks; `allot show %d` lists them", attempt.GetJob())
	}
}
