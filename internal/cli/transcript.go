package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/pflag"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
)

// maxRemarks bounds the notes on single attempts, so that a job that fails
// everywhere does not bury its own output.
const maxRemarks = 20

// outputStyle is how the user wants tasks' output printed.
type outputStyle struct {
	prefix bool // start each line with its task
	asJSON bool
}

func (s *outputStyle) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&s.prefix, "prefix", false, "start each line of output with its task")
	flags.BoolVar(&s.asJSON, "json", false, "print each line of output as a JSON object")
}

// transcript prints what attempts print, and remarks on what befalls them. One
// task's bytes pass untouched; several tasks' pass in whole lines.
type transcript struct {
	outputStyle
	console *console
	target  ref

	job        *allotv1.Job
	open       map[int64]*attemptOutput
	latest     int64 // the id of the last attempt to start
	printed    bool  // some attempt has
	damage     damage
	attempts   int
	remarks    int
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

func newTranscript(console *console, target ref, style outputStyle) *transcript {
	return &transcript{outputStyle: style, console: console, target: target, open: map[int64]*attemptOutput{}, damage: newDamage()}
}

// add takes the next event of t.job.
func (t *transcript) add(event *allotv1.WatchEvent) {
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
func (t *transcript) cursor() *allotv1.Cursor {
	cursor := &allotv1.Cursor{LastAttempt: t.latest, Offsets: map[int64]int64{}}
	for id, out := range t.open {
		cursor.Offsets[id] = out.offset
	}
	return cursor
}

// finish prints the unfinished lines of attempts that still run.
func (t *transcript) finish() {
	for _, id := range slices.Sorted(maps.Keys(t.open)) {
		t.close(id)
	}
}

func (t *transcript) oneTask() bool {
	return t.target.task != nil || viewCounts(t.job.GetCounts()).total() == 1
}

func (t *transcript) started(attempt *allotv1.Attempt) {
	t.resume(attempt, 0)
	if attempt.GetNumber() > 1 {
		t.remark(attempt, "starts on "+attempt.GetNode())
	}
}

// resume takes up an attempt whose output is to come from an offset on.
func (t *transcript) resume(attempt *allotv1.Attempt, offset int64) {
	out := &attemptOutput{attempt: attempt, offset: offset, midLine: offset > 0}
	for _, to := range []stream{stdout, stderr} {
		lines := &out.lines[to]
		lines.emit = func(text []byte) { t.console.write(to, text) }
		switch {
		case t.asJSON:
			lines.emit = func(text []byte) { t.writeJSON(attempt, to, text) }
		case t.prefix:
			lines.prefix = fmt.Appendf(nil, "[%s] ", taskOf(t.job, attempt).id())
		}
	}
	t.open[attempt.GetId()] = out
	t.latest = max(t.latest, attempt.GetId())
	t.attempts++
}

func (t *transcript) output(chunk *allotv1.Output) {
	out := t.open[chunk.GetAttempt()]
	missing := max(chunk.GetOffset()-out.offset, 0)
	t.damage.missing += missing
	if chunk.GetLoss() != "" {
		t.remark(out.attempt, fmt.Sprintf("printed %d bytes that are not here: %s", missing, chunk.GetLoss()))
		out.offset = chunk.GetOffset()
		return
	}
	to := stdout
	if chunk.GetStderr() {
		to, out.lastStderr = stderr, chunk.GetData()
	}
	write := out.lines[to].write
	if t.oneTask() && t.outputStyle == (outputStyle{}) {
		write = out.lines[to].emit
	}
	if missing > 0 {
		write([]byte(tasklog.CutMark(missing)))
		// Nobody may be reading where the mark went.
		if !out.cut && to == stdout && !t.console.shared {
			t.remark(out.attempt, "printed more than its log could keep, so some of its output is missing here")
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
		t.damage.prints(out.attempt)
	}
	t.printed = true
	out.shown += own
	out.offset = chunk.GetOffset() + int64(len(chunk.GetData()))
}

func (t *transcript) writeJSON(attempt *allotv1.Attempt, from stream, text []byte) {
	view := lineView{attempt.GetJob(), attempt.GetStage(), attempt.GetTask(), attempt.GetNumber(), from.String(), ""}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	for line := range bytes.Lines(text) {
		view.Text = string(line)
		_ = encoder.Encode(view) // numbers and strings cannot fail
	}
	t.console.write(stdout, encoded.Bytes())
}

func (t *transcript) ended(attempt *allotv1.Attempt) {
	note := attempt.GetNote()
	if bytes.Contains(t.open[attempt.GetId()].lastStderr, []byte(note)) {
		note = "" // its supervisor has just said so
	}
	t.damage.ended(attempt, t.open[attempt.GetId()].shown)
	t.close(attempt.GetId())
	outcome := convert.OutcomeFromAPI(attempt.GetOutcome())
	t.failedLast = outcome == job.OutcomeFailed
	switch outcome {
	case job.OutcomeFailed:
		t.remark(attempt, because(failedWith(attempt), note))
	case job.OutcomeEvicted, job.OutcomeLost, job.OutcomeRequeued:
		t.remark(attempt, because("was "+string(outcome), note))
	default:
	}
}

func (t *transcript) close(id int64) {
	t.open[id].lines[stdout].finish()
	t.open[id].lines[stderr].finish()
	delete(t.open, id)
}

func (t *transcript) remark(attempt *allotv1.Attempt, predicate string) {
	subject := taskOf(t.job, attempt).String()
	if viewCounts(t.job.GetCounts()).total() == 1 {
		subject = ref{job: attempt.GetJob()}.String()
	}
	if attempt.GetNumber() > 1 {
		subject = fmt.Sprintf("attempt %d of %s", attempt.GetNumber(), subject)
	}
	t.remarks++
	switch {
	case t.remarks <= maxRemarks || t.oneTask():
		t.console.note("%s %s", subject, predicate)
	case t.remarks == maxRemarks+1:
		t.console.note("no more notes on single tasks; `allot show %d` lists them", attempt.GetJob())
	}
}
