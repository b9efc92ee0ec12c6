package view

import (
	"fmt"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

// maxFileNotes is how many attempts the text about a job's files names.
const maxFileNotes = 5

// Files is what a job or a task has kept, and what it could not.
type Files struct {
	Files     int64      `json:"files"`
	Bytes     int64      `json:"bytes"`
	Removed   bool       `json:"removed,omitempty"`
	Until     time.Time  `json:"until,omitzero"`
	NotStored []FileNote `json:"not_stored,omitempty"`

	noteCount int64
}

// FileNote says what became of the files of an attempt that were not stored.
type FileNote struct {
	Stage   string `json:"stage,omitempty"` // empty in a job of one stage
	Task    int64  `json:"task"`
	Attempt int32  `json:"attempt"`
	Node    string `json:"node"`
	Dir     string `json:"dir,omitempty"`
	Reason  string `json:"reason"`
}

// NewFiles returns the view of a summary, or nil if there is nothing to say.
func NewFiles(summary *allotv1.SummarizeFilesResponse) *Files {
	if summary.GetFiles() == 0 && summary.GetNoteCount() == 0 && !summary.GetRemoved() {
		return nil
	}
	f := &Files{
		Files: summary.GetFiles(), Bytes: summary.GetBytes(), Removed: summary.GetRemoved(),
		Until: convert.TimeFromAPI(summary.GetExpireTime()), noteCount: summary.GetNoteCount(),
	}
	for _, note := range summary.GetNotes() {
		task := note.GetTask()
		f.NotStored = append(f.NotStored, FileNote{task.GetStage(), task.GetIndex(), note.GetAttempt(), note.GetNode(), note.GetDir(), note.GetReason()})
	}
	return f
}

// FileCount returns a number of files with their size.
func FileCount(files, bytes int64) string {
	if files == 1 {
		return fmt.Sprintf("1 file (%s)", workdir.FormatSize(bytes))
	}
	return fmt.Sprintf("%s files (%s)", report.Number(int(files)), workdir.FormatSize(bytes))
}

// Lines says what has been kept and how to fetch it, and then gives the notes. f may be nil.
func (f *Files) Lines(of client.Ref) (lines []string) {
	switch {
	case f == nil:
	case f.Files > 0:
		until := ""
		if !f.Until.IsZero() {
			until = " until " + f.Until.Local().Format(time.DateOnly)
		}
		lines = append(lines, fmt.Sprintf("kept %s%s; to bring home: `allot fetch %s`", FileCount(f.Files, f.Bytes), until, of.ID()))
	case f.Removed:
		lines = append(lines, "its files have been removed with `allot rm`")
	}
	return append(lines, f.Notes(of)...)
}

// Notes says what could not be stored, and where that is. f may be nil.
func (f *Files) Notes(of client.Ref) (lines []string) {
	if f == nil {
		return nil
	}
	for _, note := range f.NotStored[:min(len(f.NotStored), maxFileNotes)] {
		task := client.Ref{Job: of.Job, Task: &allotv1.TaskRef{Stage: note.Stage, Index: note.Task}}
		if note.Dir == "" {
			lines = append(lines, fmt.Sprintf("%s, attempt %d: %s", task, note.Attempt, note.Reason))
		} else {
			lines = append(lines, fmt.Sprintf("%s, attempt %d: files that were not stored stay on node %s in %s: %s", task, note.Attempt, note.Node, note.Dir, note.Reason))
		}
	}
	if more := f.noteCount - int64(len(lines)); more > 0 {
		lines = append(lines, fmt.Sprintf("and so for %s more: `allot show %d.TASK` has each task's", report.Number(int(more)), of.Job))
	}
	return lines
}
