package config

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/model/job"
)

// LastJob stands in Spec.AfterJobs for the word last. The caller of LoadJob
// replaces it with the user's latest job.
const LastJob job.ID = -1

// TakeSnapshot stands in Spec.Snapshot for `snapshot: true`. The caller of LoadJob
// replaces it with the digest of the one that it takes.
const TakeSnapshot = "take"

const (
	stdinPath        = "-"
	stdinName        = "stdin"
	defaultStageName = "main"
)

// LoadJob returns the valid job that the file at path describes, with flags laid
// over it. An empty path makes a job of the flags alone, and - reads
// flags.Stdin. flags may be nil. The caller adds Spec.Environ and Spec.Dir.
func LoadJob(path string, flags *JobFlags) (*job.Spec, error) {
	if flags == nil {
		flags = &JobFlags{}
	}
	reader := &jobReader{grammar: jobFileGrammar, stdin: flags.Stdin}
	var text []byte
	var err error
	if path != "" {
		text, err = reader.readFile(path, MaxFileBytes)
		if err != nil {
			return nil, err
		}
	}
	return reader.parse(path, text, flags)
}

// jobReader reads the jobs of one file.
type jobReader struct {
	grammar   jobGrammar
	stdin     io.Reader           // nil once it has been read
	lineFiles map[string][]string // by path, so that stages share them
}

// jobDraft is a job that is being read.
type jobDraft struct {
	job.Spec

	at        value
	given     fields // the top of the file, then the flags
	afterJobs value  // unread, since only a scenario knows jobs by name
	stages    []stageDraft
}

func (r *jobReader) readFile(path string, limit int64) ([]byte, error) {
	if path != stdinPath {
		return textfile.Read(path, limit)
	}
	stdin := r.stdin
	r.stdin = nil
	if stdin == nil {
		return nil, errors.New("stdin is not free to be read here: name a file")
	}
	return textfile.Decode(stdin, stdinName, limit)
}

func (r *jobReader) parse(path string, text []byte, flags *JobFlags) (*job.Spec, error) {
	src := newSource(path, MaxFileBytes)
	if path == stdinPath {
		src.name, path = stdinName, ""
	}
	root, err := src.parse(text)
	if err != nil {
		return nil, err
	}
	draft := r.read(root, flags.fields(src))
	for _, word := range draft.afterJobWords() {
		id, err := parseJobID(word)
		draft.afterJobs.fail(err)
		draft.AfterJobs = append(draft.AfterJobs, id)
	}
	if draft.Name == "" {
		draft.Name = defaultName(path, &draft.Spec, isProgramHere)
	}
	if src.failures == 0 {
		draft.blame(draft.Validate())
		draft.blame(draft.ValidateCommands())
	}
	if err := src.err(); err != nil {
		return nil, err
	}
	return new(draft.Spec), nil
}

// read reads a job in layers: the stage keys at its top, then each stage's own,
// then the flags.
func (r *jobReader) read(at value, flags fields) *jobDraft {
	top := at.fields(r.grammar.top)
	draft := &jobDraft{at: at, given: slices.Concat(top, flags)}
	defaults := stageDraft{Stage: job.NewStage(defaultStageName), reader: r, at: at}
	defaults.apply(draft.takeOwn(top))
	overrides := draft.takeOwn(flags)

	if stages, ok := top.get("stages"); ok {
		draft.stages = readStages(stages, defaults)
	} else {
		draft.stages = []stageDraft{defaults}
	}
	matrix, hasMatrix := overrides.get("matrix")
	overrides = slices.DeleteFunc(overrides, func(flag value) bool { return flag.key == "matrix" })
	for i := range draft.stages {
		draft.stages[i].finish(overrides)
	}
	if hasMatrix {
		draft.applyMatrixFlag(matrix, slices.ContainsFunc(sweepKeys, overrides.has))
	}
	for i := range draft.stages {
		draft.Stages = append(draft.Stages, draft.stages[i].Stage)
	}
	return draft
}

// takeOwn reads the job's own keys, and returns the rest.
func (j *jobDraft) takeOwn(all fields) (rest fields) {
	for _, field := range all {
		if read := jobKeysByName[field.key].job; read != nil {
			read(j, field)
		} else {
			rest = append(rest, field)
		}
	}
	return rest
}

func readStages(list value, defaults stageDraft) []stageDraft {
	for _, key := range []string{"after", "roles"} {
		if field, ok := defaults.given.get(key); ok {
			field.failf("%s cannot be a default for all stages: move it into one", key)
		}
	}
	items := list.list()
	if len(items) > job.MaxStages {
		list.failf("%d stages are more than the limit of 1,000", len(items))
		return nil
	}
	stages := make([]stageDraft, len(items))
	for i, item := range items {
		before := item.src.failures
		own := item.fields(defaults.reader.grammar.stage)
		if len(items) > 1 && !own.has("name") && item.src.failures == before {
			item.failf("each of several stages needs a name")
		}
		stages[i] = defaults
		stages[i].at = item
		stages[i].apply(own)
	}
	return stages
}

func (j *jobDraft) afterJobWords() []string {
	if j.afterJobs.node == nil {
		return nil
	}
	if isBlank(j.afterJobs.node) {
		j.afterJobs.failf("after_job has no value")
	}
	return j.afterJobs.words()
}

func parseJobID(text string) (job.ID, error) {
	if strings.EqualFold(text, "last") {
		return LastJob, nil
	}
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil || id < 1 {
		return 0, fmt.Errorf("%q is not a job: write its number, or last", text)
	}
	return job.ID(id), nil
}

func fileStem(path string) string { return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) }

// blame records err, if there is one, at the key that its *job.Fault names.
func (j *jobDraft) blame(err error) {
	if err == nil {
		return
	}
	at, given := j.at, j.given
	if fault, ok := errors.AsType[*job.Fault](err); ok {
		if fault.Stage >= 0 {
			at, given = j.stages[fault.Stage].at, j.stages[fault.Stage].given
		}
		if field, ok := given.get(fault.Key); ok {
			at = field
		}
	}
	at.failf("%v", err)
}
