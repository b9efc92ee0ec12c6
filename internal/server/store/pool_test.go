package store

import (
	"errors"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
)

func testPoolRecords(t *testing.T, location string) {
	old, current := Source{"p", 0, "", "{}", "a", "", false}, Source{"p", 1, "part", `{"slurm":{}}`, "b", "", false}
	kept, returned := PoolWorker{"p-a", "p", 1, "p-a", time.Unix(1, 2), "id", []byte{0, 0xff}}, PoolWorker{"p-b", "p", 1, "p-a", time.Unix(3, 4), "other", []byte{1}}
	reopen(t, location, func(s *Store) {
		expect.OK(t, errors.Join(s.SaveSource(old), s.SaveSource(current), s.ChangePoolWorkers([]PoolWorker{kept, returned}, nil)))
		current.Memory = "framework"
		expect.OK(t, errors.Join(s.SaveSource(current), s.ChangePoolWorkers(nil, []PoolWorker{returned}), s.DeleteSource(old)))
	})
	s := newStore(t, location)
	current.Used = true
	same(t, "sources", []Source{current}, expect.Value(s.Sources()))
	same(t, "the workers", []PoolWorker{kept}, expect.Value(s.PoolWorkers()))
}
