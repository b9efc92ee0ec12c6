package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
)

// image is a database's files by suffix.
type image map[string][]byte

const imageJobs = 20

func imageAt(path string) image {
	files := image{}
	for _, suffix := range []string{"", walSuffix, indexSuffix, syncedSuffix} {
		if data, err := os.ReadFile(path + suffix); err == nil {
			files[suffix] = data
		}
	}
	return files
}

// images returns a database of one job a commit, as kill -9 and a clean stop
// leave it, and the index from before the last commit.
func images(t testing.TB) (killed, stopped image, earlierIndex []byte) {
	path := newPath(t)
	s := lead(t, newDatabase(t, path))
	for id := range job.ID(imageJobs) {
		earlierIndex = imageAt(path)[indexSuffix]
		ready := submission(id+1, "u", "", job.Waiting)
		ready.Jobs[0].Spec.Environ = []string{"A=" + strings.Repeat("x", 6000)}
		expect.OK(t, s.Save(ready))
	}
	killed = imageAt(path)
	expect.OK(t, s.Resign())
	return killed, imageAt(path), earlierIndex
}

// with returns a copy in which one file is replaced or, by nil, removed.
func (files image) with(suffix string, data []byte) image {
	files = maps.Clone(files)
	files[suffix] = data
	if data == nil {
		delete(files, suffix)
	}
	return files
}

func (files image) zeroed(suffix string, from, n int) image {
	data := bytes.Clone(files[suffix])
	clear(data[from : from+n])
	return files.with(suffix, data)
}

func (files image) write(t *testing.T) (path string) {
	path = newPath(t)
	for suffix, data := range files {
		expect.OK(t, os.WriteFile(path+suffix, data, 0o600))
	}
	return path
}

// start does what a server does, and returns its number of jobs and what it logged.
func start(t *testing.T, path string) (jobs int, logged string, err error) {
	var log bytes.Buffer
	d, err := Open(t.Context(), path, slog.New(slog.NewTextHandler(&log, nil)))
	if err != nil {
		return 0, "", err
	}
	s := lead(t, d)
	stored, err := s.Load()
	expect.OK(t, errors.Join(s.Resign(), d.Close()))
	return len(stored.Jobs), log.String(), err
}

func TestATornLastCommitIsRecovered(t *testing.T) {
	killed, _, earlierIndex := images(t)
	wal := killed[walSuffix]
	unsynced := killed.with(indexSuffix, earlierIndex).with(syncedSuffix, nil)
	for name, c := range map[string]struct {
		files image
		lost  int
	}{
		"nothing torn":          {killed, 0},
		"no index":              {killed.with(indexSuffix, nil), 0},
		"a byte cut off":        {unsynced.with(walSuffix, wal[:len(wal)-1]), 1},
		"a frame cut off":       {unsynced.with(walSuffix, wal[:len(wal)-walFrameHeader-4096]), 1},
		"cut off, and no index": {unsynced.with(walSuffix, wal[:len(wal)-5000]).with(indexSuffix, nil), 1},
		"a hole, never synced":  {unsynced.zeroed(walSuffix, len(wal)-12288, 8192), 1},
	} {
		jobs, logged, err := start(t, c.files.write(t))
		if err != nil || jobs != imageJobs-c.lost || strings.Contains(logged, "torn") != (c.lost > 0) {
			t.Errorf("%s: %d jobs, %v; logged %q", name, jobs, err, logged)
		}
	}
}

func TestALogThatHasLostSyncedCommitsIsRefused(t *testing.T) {
	killed, _, _ := images(t)
	wal := killed[walSuffix]
	cuts := map[string][]byte{"a byte": wal[:len(wal)-1], "a frame": wal[:len(wal)-walFrameHeader-4096], "half": wal[:len(wal)/2], "emptied": {}, "deleted": nil}
	for name, rest := range cuts {
		cut := killed.with(walSuffix, rest)
		fails(t, name, failureToStart(t, cut.write(t)), ErrDamaged)
		path := cut.with(indexSuffix, nil).write(t)
		fails(t, name+", and no index", failureToStart(t, path), ErrDamaged)
		fails(t, name+", at a second try", failureToStart(t, path), ErrDamaged)
		expect.OK(t, os.Remove(path+syncedSuffix))
		expect.OK(t, failureToStart(t, path))
		if len(rest) > 0 {
			fails(t, name+", and no counter", failureToStart(t, cut.with(syncedSuffix, nil).write(t)), ErrDamaged)
		}
	}
}

func failureToStart(t *testing.T, path string) error {
	_, _, err := start(t, path)
	return err
}

func TestZerosInTheLogAreReportedAndCanBeSalvaged(t *testing.T) {
	killed, _, earlierIndex := images(t)
	size := len(killed[walSuffix])
	for name, c := range map[string]struct {
		files image
		at    int
	}{
		"the header":                {killed, 0},
		"the middle":                {killed, size / 2},
		"the middle, a stale index": {killed.with(indexSuffix, make([]byte, len(earlierIndex))), size / 2},
		"near the end":              {killed, size - 12288},
		"near the end, no index":    {killed.with(indexSuffix, nil), size - 16384},
		"the very end":              {killed, size - 8192},
	} {
		files := c.files.zeroed(walSuffix, c.at, 8192)
		path := files.write(t)
		_, _, err := start(t, path)
		advice := regexp.MustCompile(`at byte (\d+),.* truncate -s (\d+) `).FindStringSubmatch(fmt.Sprint(err))
		if !errors.Is(err, ErrDamaged) || advice == nil {
			t.Errorf("%s: got %v", name, err)
			continue
		}
		if at := expect.Value(strconv.Atoi(advice[1])); at < c.at-4200 || at > c.at+4200 {
			t.Errorf("%s: zeros at %d were reported at %d", name, c.at, at)
		}
		if !maps.EqualFunc(files, imageAt(path), bytes.Equal) {
			t.Errorf("%s: the files were changed", name)
		}
		expect.OK(t, os.Truncate(path+walSuffix, int64(expect.Value(strconv.Atoi(advice[2])))))
		expect.OK(t, errors.Join(os.RemoveAll(path+indexSuffix), os.Remove(path+syncedSuffix)))
		if jobs, _, err := start(t, path); err != nil || jobs < imageJobs*c.at/size-2 {
			t.Errorf("%s: salvaged %d jobs, %v", name, jobs, err)
		}
	}
}

func TestADamagedDatabaseIsReportedAndKept(t *testing.T) {
	killed, stopped, _ := images(t)
	size := len(stopped[""])
	cases := map[string]image{
		"empty":              stopped.with("", []byte{}),
		"empty, with a log":  killed.with("", []byte{}),
		"gone, with a log":   killed.with("", nil),
		"cut short":          stopped.with("", stopped[""][:size-4096]),
		"something else":     stopped.with("", []byte("name: train\n")),
		"zeros within a job": stopped.zeroed("", bytes.LastIndex(stopped[""], bytes.Repeat([]byte("x"), 100)), 100),
	}
	for at := 0; at+8192 <= size; at += 13_000 {
		cases[fmt.Sprint("zeros at ", at)] = stopped.zeroed("", at, 8192)
	}
	for name, files := range cases {
		path := files.write(t)
		_, _, err := start(t, path)
		if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "backup") {
			t.Errorf("%s: got %v", name, err)
		}
		before, after := files[""], imageAt(path)[""]
		if strings.Contains(fmt.Sprint(err), "in the spec") {
			// A term had begun, and has raised the epoch on one of the first pages.
			before, after = before[8*4096:], after[8*4096:]
		}
		if !bytes.Equal(before, after) {
			t.Errorf("%s: the database was changed", name)
		}
	}
}

func TestAForeignDatabaseIsRefused(t *testing.T) {
	path := newPath(t)
	reopen(t, path, func(s *Store) { expect.OK(t, s.writer.exec("DROP TABLE store")) })
	if _, _, err := start(t, path); err == nil || !strings.Contains(err.Error(), "not a database of allot's") {
		t.Errorf("got %v", err)
	}
}

func TestADatabaseThatGoesAwayIsMissedAndNotReplaced(t *testing.T) {
	path := newPath(t)
	d := newDatabase(t, path)
	s := lead(t, d)
	expect.OK(t, s.Save(submission(1, "u", "", job.Waiting)))
	expect.OK(t, os.Rename(path, path+".away"))
	fails(t, "a save", s.Save(submission(2, "u", "", job.Waiting)), ErrUnavailable)
	expect.OK(t, s.Resign())
	fails(t, "a new term", expect.ErrorOf(d.Lead(t.Context())), os.ErrNotExist)

	expect.OK(t, os.Rename(path+".away", path))
	s = lead(t, d)
	same(t, "state", job.Waiting, expect.Value(s.Job(1)).State)
	expect.OK(t, s.Resign())
}

func TestAHalfCreatedDatabaseIsCreatedAgain(t *testing.T) {
	killed, _, _ := images(t)
	draft := image{}
	for suffix, data := range killed {
		draft[".new"+suffix] = data
	}
	if jobs, _, err := start(t, draft.write(t)); jobs != 0 || err != nil {
		t.Errorf("got %d jobs, %v", jobs, err)
	}
}

func FuzzSurveyWAL(f *testing.F) {
	killed, _, _ := images(f)
	f.Add(killed[walSuffix][:walHeaderSize+2*(walFrameHeader+4096)])
	f.Fuzz(func(t *testing.T, wal []byte) {
		s, err := scanWAL(bytes.NewReader(wal))
		if err == nil && (s.kept > s.intact || s.followed > s.lastCommit || max(s.intact, s.written, s.lastCommit) > int64(len(wal))) {
			t.Errorf("%+v in a log of %d bytes", s, len(wal))
		}
	})
}
