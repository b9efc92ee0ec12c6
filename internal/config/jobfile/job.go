// Package jobfile reads job files, and the flags that stand for their keys.
//
// The table jobKeys in keys.go has one row for each key: its flag, its help, its reader and its writer.
// A new key needs a row there. Reader.Read in job.go lays a job's layers over each other: the top of the file,
// each stage's own keys, and the flags. Write in write.go is its inverse. The other files read the larger keys.
package jobfile

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

// LastJob stands in Spec.AfterJobs for the word last. The caller of Load replaces it with the user's
// latest job.
const LastJob job.ID = -1

// TakeSnapshot stands in Spec.Snapshot for `snapshot: true`. The caller of Load takes a snapshot, and
// replaces this with its digest.
const TakeSnapshot = "take"

// The path that means standard input, its name in messages, and the name of a job's only stage.
const (
	StdinPath        = "-"
	StdinName        = "stdin"
	DefaultStageName = "main"
)

// Load returns the valid job that the file at path describes, with flags laid
// over it. An empty path makes a job of the flags alone, and - reads
// flags.Stdin. flags may be nil. The caller adds Spec.Environ and Spec.Dir.
func Load(path string, flags *Flags) (*job.Spec, error) {
	if flags == nil {
		flags = &Flags{}
	}
	reader := &Reader{Grammar: FileGrammar, stdin: flags.Stdin}
	var text []byte
	var err error
	if path != "" {
		text, err = reader.readFile(path, yamlkeys.MaxFileBytes)
		if err != nil {
			return nil, err
		}
	}
	return reader.parse(path, text, flags)
}

// Revise returns the valid job that flags make of an earlier one, as they would of its file. It takes
// spec over.
func Revise(spec *job.Spec, flags *Flags) (*job.Spec, error) {
	reader := &Reader{Grammar: FileGrammar, stdin: flags.Stdin}
	src := yamlkeys.NewSource("", yamlkeys.MaxFileBytes)
	given := flags.fields(src)
	draft := &Draft{Spec: *spec, at: yamlkeys.Value{Source: src}, Given: given}
	if flags.SweepFlag() != "" { // its tasks are no longer some of that job's
		draft.Completes = 0
	}
	for _, stage := range spec.Stages {
		draft.StageDrafts = append(draft.StageDrafts, StageDraft{Stage: stage, reader: reader, at: draft.at})
	}
	draft.override(given)
	return draft.conclude()
}

// Reader reads the jobs of one file.
type Reader struct {
	Grammar    Grammar
	stdin      io.Reader           // nil once it has been read
	sweepFiles map[string][]byte   // the files of each_line and each_row, by path
	lineFiles  map[string][]string // the lines of the former, by name, so that stages share them
}

// Draft is a job that is being read.
type Draft struct {
	job.Spec

	at            yamlkeys.Value
	Given         yamlkeys.Fields // the top of the file, then the flags
	AfterJobValue yamlkeys.Value  // left for the caller to read, since only a scenario knows jobs by name
	StageDrafts   []StageDraft
}

func (r *Reader) readFile(path string, limit int64) ([]byte, error) {
	if path != StdinPath {
		return textfile.Read(path, limit)
	}
	stdin := r.stdin
	r.stdin = nil
	if stdin == nil {
		return nil, errors.New("stdin is not free to be read here: name a file")
	}
	return textfile.Decode(stdin, StdinName, limit)
}

func (r *Reader) parse(path string, text []byte, flags *Flags) (*job.Spec, error) {
	src := yamlkeys.NewSource(path, yamlkeys.MaxFileBytes)
	if path == StdinPath {
		src.Name, path = StdinName, ""
	}
	root, err := src.Parse(text)
	if err != nil {
		return nil, err
	}
	draft := r.Read(root, flags.fields(src))
	if draft.Name == "" {
		draft.Name = DefaultName(path, &draft.Spec, isProgramHere)
	}
	return draft.conclude()
}

// conclude returns the job, or the mistakes in it.
func (j *Draft) conclude() (*job.Spec, error) {
	if j.AfterJobValue.Node != nil {
		j.AfterJobs = yamlkeys.Each(j.AfterJobWords(), func(word string) job.ID {
			id, err := parseJobID(word)
			j.AfterJobValue.Fail(err)
			return id
		})
	}
	if j.at.Source.Failures == 0 {
		j.FailAtKey(j.Validate())
		j.FailAtKey(j.ValidateCommands())
	}
	if err := j.at.Source.Err(); err != nil {
		return nil, err
	}
	return new(j.Spec), nil
}

// Read reads a job in layers: the stage keys at its top, then each stage's own,
// then the flags.
func (r *Reader) Read(at yamlkeys.Value, flags yamlkeys.Fields) *Draft {
	top := at.Fields(r.Grammar.Top)
	draft := &Draft{at: at, Given: slices.Concat(top, flags)}
	defaults := StageDraft{Stage: job.NewStage(DefaultStageName), reader: r, at: at}
	defaults.apply(draft.takeOwn(top))
	if stages, ok := top.Get("stages"); ok {
		draft.StageDrafts = readStages(stages, defaults)
	} else {
		draft.StageDrafts = []StageDraft{defaults}
	}
	draft.override(flags)
	return draft
}

// override lays the flags over the job and each of its stages.
func (j *Draft) override(flags yamlkeys.Fields) {
	overrides := j.takeOwn(flags)
	matrix, hasMatrix := overrides.Get("matrix")
	overrides = slices.DeleteFunc(overrides, func(flag yamlkeys.Value) bool { return flag.Key == "matrix" })
	for i := range j.StageDrafts {
		j.StageDrafts[i].finish(overrides)
	}
	if hasMatrix {
		j.applyMatrixFlag(matrix, overrides)
	}
	j.Stages = yamlkeys.Each(j.StageDrafts, func(s StageDraft) job.Stage { return s.Stage })
}

// takeOwn reads the keys that belong to the job as a whole, and returns those that belong to its
// stages.
func (j *Draft) takeOwn(all yamlkeys.Fields) (rest yamlkeys.Fields) {
	for _, field := range all {
		if read := jobKeysByName[field.Key].job; read != nil {
			read(j, field)
		} else {
			rest = append(rest, field)
		}
	}
	return rest
}

func readStages(list yamlkeys.Value, defaults StageDraft) []StageDraft {
	for _, key := range []string{"after", "roles"} {
		if field, ok := defaults.Given.Get(key); ok {
			field.Failf("%s cannot be a default for all stages: move it into one", key)
		}
	}
	items := list.List()
	if len(items) > job.MaxStages {
		list.Failf("%d stages are more than the limit of 1,000", len(items))
		return nil
	}
	stages := make([]StageDraft, len(items))
	for i, item := range items {
		before := item.Source.Failures
		own := item.Fields(defaults.reader.Grammar.Stage)
		if len(items) > 1 && !own.Has("name") && item.Source.Failures == before {
			item.Failf("each of several stages needs a name")
		}
		stages[i] = defaults
		stages[i].at = item
		stages[i].apply(own)
	}
	return stages
}

// AfterJobWords returns the jobs that after_job names, as they were typed.
func (j *Draft) AfterJobWords() []string {
	if j.AfterJobValue.Node == nil {
		return nil
	}
	if yamlkeys.IsBlank(j.AfterJobValue.Node) {
		j.AfterJobValue.Failf("after_job has no value")
	}
	return j.AfterJobValue.Words()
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

// FileStem returns a file's name without its folder and its extension.
func FileStem(path string) string {
	return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
}

// FailAtKey records err, if there is one, at the key that its *job.Fault names.
func (j *Draft) FailAtKey(err error) {
	if err == nil {
		return
	}
	at, given := j.at, j.Given
	if fault, ok := errors.AsType[*job.Fault](err); ok {
		if fault.Stage >= 0 {
			at, given = j.StageDrafts[fault.Stage].at, j.StageDrafts[fault.Stage].Given
		}
		if field, ok := given.Get(fault.Key); ok {
			at = field
		}
	}
	at.Failf("%v", err)
}
