package follow

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/pflag"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
)

// maxAttemptNotes bounds the notes on single attempts, so that a job that fails
// everywhere does not bury its own output.
const maxAttemptNotes = 20

// Style is how the user wants tasks' output printed.
type Style struct {
	prefix bool // start each line with its task
	JSON   bool
}

func (s *Style) BindFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&s.prefix, "prefix", false, "start each line of output with its task")
	flags.BoolVar(&s.JSON, "json", false, "print each line of output as a JSON object")
}

// printer prints what attempts print, and remarks on what befalls them. One
// task's bytes pass untouched; several tasks' pass in whole lines.
type printer struct {
	Style
	console *term.Console
	target  client.Ref

	job        *allotv1.Job
	open       map[int64]*attemptOutput
	latest     int64 // the id of the last attempt to start
	printed    bool  // some attempt has
	integrity  integrity
	attempts   int
	notes      int
	failedLast bool // the last attempt to end failed, and a remark has said so
}

// attemptOutput is an attempt that has started and not ended.
type attemptOutput struct {
	attempt    *allotv1.Attempt
	offset     int64
	shown      int64 // bytes of the task's own
	cut        bool
	midLine    bool          // it was joined late, so the rest of a line is to be left out
	lastStderr []byte        // the latest chunk
	lines      [2]lineWriter // by stream
}

// lineView is a line of output in JSON.
type lineView struct {
	Job     int64  `json:"job"`
	Stage   string `json:"stage"`
	Task    int64  `json:"task"`
	Attempt int32  `json:"attempt"`
	Stream  string `json:"stream"`
	Text    string `json:"text"`
}

func newPrinter(console *term.Console, target client.Ref, style Style) *printer {
	return &printer{Style: style, console: console, target: target, open: map[int64]*attemptOutput{}, integrity: newIntegrity()}
}

// add takes the next event of t.job.
func (t *printer) add(event *allotv1.WatchEvent) {
	switch event := event.GetEvent().(type) {
	case *allotv1.WatchEvent_Started:
		t.started(event.Started)
	case *allotv1.WatchEvent_Output:
		t.output(event.Output)
	case *allotv1.WatchEvent_Ended:
		t.ended(event.Ended)
	}
}

// cursor returns where a watch goes on from what has been added.
func (t *printer) cursor() *allotv1.Cursor {
	cursor := &allotv1.Cursor{LastAttempt: t.latest, Offsets: map[int64]int64{}}
	for id, out := range t.open {
		cursor.Offsets[id] = out.offset
	}
	return cursor
}

// finish prints the unfinished lines of attempts that still run.
func (t *printer) finish() {
	for _, id := range slices.Sorted(maps.Keys(t.open)) {
		t.close(id)
	}
}

func (t *printer) oneTask() bool {
	return t.target.Task != nil || convert.CountsFromAPI(t.job.GetCounts()).Total() == 1
}

func (t *printer) started(attempt *allotv1.Attempt) {
	t.resume(attempt, 0)
	if attempt.GetNumber() > 1 {
		t.note(attempt, "starts on "+attempt.GetNode())
	}
}

// resume takes up an attempt whose output is to come from an offset on.
func (t *printer) resume(attempt *allotv1.Attempt, offset int64) {
	out := &attemptOutput{attempt: attempt, offset: offset, midLine: offset > 0}
	for _, to := range []term.Stream{term.Stdout, term.Stderr} {
		lines := &out.lines[to]
		lines.emit = func(text []byte) { t.console.Write(to, text) }
		switch {
		case t.JSON:
			lines.emit = func(text []byte) { t.writeJSON(attempt, to, text) }
		case t.prefix:
			lines.prefix = fmt.Appendf(nil, "[%s] ", client.TaskOf(t.job, attempt).ID())
		}
	}
	t.open[attempt.GetId()] = out
	t.latest = max(t.latest, attempt.GetId())
	t.attempts++
}

func (t *printer) output(chunk *allotv1.Output) {
	out := t.open[chunk.GetAttempt()]
	missing := max(chunk.GetOffset()-out.offset, 0)
	t.integrity.missing += missing
	if chunk.GetLoss() != "" {
		t.note(out.attempt, fmt.Sprintf("printed %d bytes that are not here: %s", missing, chunk.GetLoss()))
		out.offset = chunk.GetOffset()
		return
	}
	to := term.Stdout
	if chunk.GetStderr() {
		to, out.lastStderr = term.Stderr, chunk.GetData()
	}
	write := out.lines[to].write
	if t.oneTask() && t.Style == (Style{}) {
		write = out.lines[to].emit
	}
	if missing > 0 {
		write([]byte(tasklog.CutMark(missing)))
		// Nobody may be reading where the mark went.
		if !out.cut && to == term.Stdout && !t.console.Shared {
			t.note(out.attempt, "printed more than its log could keep, so some of its output is missing here")
		}
		out.cut = true
	}
	data := chunk.GetData()
	if out.midLine {
		data, out.midLine = data[bytes.IndexByte(data, '\n')+1:], false
	}
	write(data)
	own := ownBytes(chunk)
	if out.shown == 0 && own > 0 {
		t.integrity.startedPrinting(out.attempt)
	}
	t.printed = true
	out.shown += own
	out.offset = chunk.GetOffset() + int64(len(chunk.GetData()))
}

func (t *printer) writeJSON(attempt *allotv1.Attempt, from term.Stream, text []byte) {
	v := lineView{attempt.GetJob(), attempt.GetStage(), attempt.GetTask(), attempt.GetNumber(), from.String(), ""}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	for line := range bytes.Lines(text) {
		v.Text = string(line)
		_ = encoder.Encode(v) // numbers and strings cannot fail
	}
	t.console.Write(term.Stdout, encoded.Bytes())
}

func (t *printer) ended(attempt *allotv1.Attempt) {
	note := attempt.GetNote()
	if bytes.Contains(t.open[attempt.GetId()].lastStderr, []byte(note)) {
		note = "" // its supervisor has just said so
	}
	t.integrity.ended(attempt, t.open[attempt.GetId()].shown)
	t.close(attempt.GetId())
	outcome := convert.OutcomeFromAPI(attempt.GetOutcome())
	t.failedLast = outcome == job.OutcomeFailed
	switch outcome {
	case job.OutcomeFailed:
		t.note(attempt, view.Because(view.FailedWith(attempt), note))
	case job.OutcomeEvicted, job.OutcomeLost, job.OutcomeRequeued:
		t.note(attempt, view.Because("was "+string(outcome), note))
	default:
	}
}

func (t *printer) close(id int64) {
	t.open[id].lines[term.Stdout].finish()
	t.open[id].lines[term.Stderr].finish()
	delete(t.open, id)
}

func (t *printer) note(attempt *allotv1.Attempt, predicate string) {
	subject := client.TaskOf(t.job, attempt).String()
	if convert.CountsFromAPI(t.job.GetCounts()).Total() == 1 {
		subject = client.Ref{Job: attempt.GetJob()}.String()
	}
	if attempt.GetNumber() > 1 {
		subject = fmt.Sprintf("attempt %d of %s", attempt.GetNumber(), subject)
	}
	t.notes++
	switch {
	case t.notes <= maxAttemptNotes || t.oneTask():
		t.console.Note("%s %s", subject, predicate)
	case t.notes == maxAttemptNotes+1:
		t.console.Note("no more notes on single tasks; `allot show %d` lists them", attempt.GetJob())
	}
}
