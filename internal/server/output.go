package server

import (
	"strings"

	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

// logs returns the folder of the attempts' output, for this term.
func (s *Server) logs() tasklog.Folder {
	settings, st := s.settings.Load(), s.store
	return tasklog.Folder{
		Path:  s.inStore(s.folders.logs.path),
		Limit: settings.LogLimit,
		Admit: func(bytes int64) error {
			s.logBytes.Add(bytes)
			return st.Err() // a successor may be writing the same log
		},
	}
}

// outputWriter stores the output that comes over one session. Output that cannot
// be stored, as on a full disk, is dropped with a note, and holds nothing up.
type outputWriter struct {
	server *Server
	logs   tasklog.Folder
	open   map[job.AttemptID]*openLog
}

type openLog struct {
	*tasklog.Appender

	failure error // the first error in storing this log
}

func newOutputWriter(s *Server) *outputWriter {
	return &outputWriter{s, s.logs(), map[job.AttemptID]*openLog{}}
}

// received says how much output is stored for each of the attempts that run on the node, so that its
// worker can send the rest.
func (w *outputWriter) received(node string, attempts []int64) (all []*wire.Received) {
	for _, id := range attempts {
		if attempt := w.server.loop.live.Get(job.AttemptID(id)); attempt != nil && attempt.Node == node && attempt.Printed.Load() > 0 {
			all = append(all, &wire.Received{Attempt: id, Offset: attempt.Printed.Load()})
		}
	}
	return all
}

// write appends output to the attempts' logs, and ignores attempts that are not running on the node. A
// piece with no data says that the worker lacks the bytes before its offset.
func (w *outputWriter) write(node string, output []*wire.Output) {
	for i, piece := range output {
		id := job.AttemptID(piece.Attempt)
		attempt := w.server.loop.live.Get(id)
		if attempt == nil || attempt.Node != node {
			continue
		}
		log := w.open[id]
		if log == nil {
			log = &openLog{Appender: w.logs.Appender(id)}
			w.open[id] = log
		}
		chunk := tasklog.Chunk{Offset: piece.Offset, Stderr: piece.Stderr, Data: piece.Data}
		err := log.Append(chunk)
		if err != nil && w.server.store.Err() != nil {
			// The term is over, and the next leader will be sent these bytes. If they counted as printed,
			// watchers would take them for lost and skip them.
			return
		}
		w.check(id, err)
		attempt.Printed.Store(max(attempt.Printed.Load(), chunk.End()))
		if i == len(output)-1 || output[i+1].Attempt != piece.Attempt {
			w.check(id, log.Close()) // a cluster runs more attempts than a process has descriptors
			w.server.loop.watchers.NotifyOutput(attempt.Job)
		}
	}
}

func (w *outputWriter) check(id job.AttemptID, err error) {
	if log := w.open[id]; err != nil && log.failure == nil {
		log.failure = err
		w.server.log.Warn("output is being lost", "attempt", id, "error", err)
	}
}

// finish closes an attempt's log. If the log is incomplete, it says so in the result's note.
func (w *outputWriter) finish(result *wire.Result) {
	id := job.AttemptID(result.Attempt)
	log := w.open[id]
	if log == nil {
		return
	}
	w.check(id, log.Close())
	delete(w.open, id)
	if log.failure != nil {
		result.Note = strings.TrimPrefix(result.Note+"; some of its output could not be stored: "+log.failure.Error(), "; ")
	}
}

func (w *outputWriter) close() {
	for id, log := range w.open {
		w.check(id, log.Close())
	}
}
