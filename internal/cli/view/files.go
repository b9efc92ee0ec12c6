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
	Uploads   *Uploads   `json:"uploads,omitempty"`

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

// Uploads is how far the files of attempts that have ended have come on their way to the server.
type Uploads struct {
	Attempts    int64 `json:"attempts"`
	Bytes       int64 `json:"bytes"`
	StoredBytes int64 `json:"stored_bytes"`
}

// NewUploads returns nil if there are none.
func NewUploads(message *allotv1.Uploads) *Uploads {
	if message == nil {
		return nil
	}
	return &Uploads{message.GetAttempts(), message.GetBytes(), message.GetStoredBytes()}
}

func (u *Uploads) String() string {
	return fmt.Sprintf("storing the files of %s: %s of %s", report.Count(int(u.Attempts), "task"), workdir.FormatSize(u.StoredBytes), workdir.FormatSize(u.Bytes))
}

// NewFiles returns the view of a summary, or nil if there is nothing to say.
func NewFiles(summary *allotv1.SummarizeFilesResponse) *Files {
	if summary.GetFiles() == 0 && summary.GetNoteCount() == 0 && !summary.GetRemoved() && summary.GetUploads() == nil {
		return nil
	}
	f := &Files{
		Files: summary.GetFiles(), Bytes: summary.GetBytes(), Removed: summary.GetRemoved(),
		Until: convert.TimeFromAPI(summary.GetExpireTime()), Uploads: NewUploads(summary.GetUploads()), noteCount: summary.GetNoteCount(),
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

// Notes says what has not been stored, and where that is. f may be nil.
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
	if f.Uploads != nil {
		lines = append(lines, f.Uploads.String())
	}
	return lines
}
