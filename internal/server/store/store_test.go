package store

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

var quiet = slog.New(slog.DiscardHandler)

func fails(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// newPath has characters that mean something in a URL.
func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "a %41?#.db") }

func newDatabase(t testing.TB, location string) *Database {
	t.Helper()
	d, err := Open(t.Context(), location, quiet)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, d.Close()) })
	return d
}

// lead waits out a predecessor whose lock the database has yet to free.
func lead(t testing.TB, d *Database) *Store {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		s, err := d.Lead(t.Context())
		if !errors.Is(err, ErrStandby) || time.Now().After(deadline) {
			expect.OK(t, err)
			return s
		}
	}
}

func newStore(t testing.TB, location string) *Store {
	t.Helper()
	s := lead(t, newDatabase(t, location))
	t.Cleanup(func() { expect.OK(t, s.Resign()) })
	return s
}

func reopen(t testing.TB, location string, use func(*Store)) {
	t.Helper()
	s := lead(t, newDatabase(t, location))
	defer func() { expect.OK(t, s.Resign()) }()
	use(s)
}

// runSuite runs the tests that hold for every kind of database.
func runSuite(t *testing.T, newLocation func(*testing.T) string) {
	for name, test := range map[string]func(*testing.T, string){
		"every field is stored":          testEveryFieldIsStored,
		"any text is stored":             testAnyTextIsStored,
		"a large batch is stored":        testALargeBatchIsStored,
		"load leaves history behind":     testLoadLeavesHistoryBehind,
		"save is all or nothing":         testSaveIsAllOrNothing,
		"jobs":                           testJobs,
		"attempts and tasks":             testAttemptsAndTasks,
		"numbers":                        testNumbers,
		"notices":                        testNotices,
		"a view sees one state":          testAViewSeesOneStateAndHoldsUpNoSave,
		"an old epoch writes nothing":    testAnOldEpochWritesNothing,
		"a newer schema is refused":      testANewerSchemaIsRefused,
		"another store is not led":       testAnotherStoreIsNotLed,
		"tokens, bindings and secrets":   testAccessRecords,
		"browser sessions":               testBrowserSessions,
		"pools and their workers":        testPoolRecords,
		"expired jobs go in small steps": testRetention,
		"ended jobs are measured":        testEndedJobs,
		"environments are erased":        testEnvironments,
		"a released store is migrated":   testMigrationOfSchema5,
	} {
		t.Run(name, func(t *testing.T) { test(t, newLocation(t)) })
	}
}

func TestOnSQLite(t *testing.T) { runSuite(t, func(t *testing.T) string { return newPath(t) }) }

// filler gives every field a value that no other has, so that one which is not
// stored, or is stored in another's place, shows.
type filler struct{ n int64 }

func (f *filler) fill(v reflect.Value) {
	f.n++
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(1e9+f.n, f.n)))
	case v.Type() == reflect.TypeFor[*job.Spec](): // convert's tests cover its fields
	case v.CanInt():
		v.SetInt(f.n + 1<<(v.Type().Bits()-2))
	case v.CanFloat():
		v.SetFloat(float64(f.n) / 3)
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.Kind() == reflect.String:
		v.SetString(fmt.Sprintf(`'é"%d`, f.n))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.fill(v.Elem())
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		f.fill(v.Index(0))
		f.fill(v.Index(1))
	case v.Kind() == reflect.Map:
		v.Set(reflect.ValueOf(map[string]string{"key": fmt.Sprint(f.n)}))
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			if field.Name != "Deleted" {
				f.fill(value)
			}
		}
	default:
		panic("cannot fill a " + v.Type().String())
	}
}

// filled returns a stored state of one live job with one record of each kind. Only
// their keys are the same for each seed.
func filled(seed int64) state.Stored {
	var s state.Stored
	if seed == 0 {
		s = state.Stored{Nodes: make([]node, 1), Holds: make([]hold, 1), Jobs: []state.StoredJob{{
			Stages: make([]state.StageRecord, 1), Tasks: make([]task, 1), Attempts: make([]attempt, 1),
		}}}
	} else {
		(&filler{seed}).fill(reflect.ValueOf(&s).Elem())
	}
	s.LastJob, s.LastAttempt, s.Nodes, s.Holds, s.Jobs = 7, 8, s.Nodes[:1], s.Holds[:1], s.Jobs[:1]
	s.Nodes[0].Name, s.Holds[0].ID = "n", 9
	s.Bookings, s.Usage = append(s.Bookings, booking{})[:1], append(s.Usage, account{})[:1]
	s.LastBooking, s.Bookings[0].ID, s.Usage[0].Account = 5, 5, state.Account{Partition: "p", Queue: "q", User: "u"}
	(&filler{1}).fill(reflect.ValueOf(&s.Bookings[0].BookingSpec).Elem())
	j := &s.Jobs[0]
	j.Stages, j.Tasks, j.Attempts = j.Stages[:1], j.Tasks[:1], j.Attempts[:1]
	j.ID, j.State, j.Spec = 7, job.Running, &job.Spec{Name: "j", Environ: []string{"A=\xff"}, Stages: []job.Stage{job.NewStage("a"), job.NewStage("b")}}
	j.Stages[0].Job, j.Stages[0].Stage = 7, 1
	j.Tasks[0].Job, j.Tasks[0].Stage, j.Tasks[0].Ordinal = 7, 1, 3
	j.Tasks[0].Barrier.PassedValue += strings.Repeat("\x00\xff", int(min(seed, 1)))
	j.Attempts[0].Job, j.Attempts[0].ID, j.Attempts[0].Outcome = 7, 8, job.OutcomeRunning
	return s
}

// loaded is Load, without the leap that a term makes beyond lastAttempt.
func loaded(s *Store, lastAttempt job.AttemptID) state.Stored {
	stored := expect.Value(s.Load())
	stored.LastAttempt = min(stored.LastAttempt, lastAttempt)
	return stored
}

func readyOf(s state.Stored) *state.Ready {
	j := &s.Jobs[0]
	return &state.Ready{Jobs: []state.JobRecord{j.JobRecord}, Stages: j.Stages, Tasks: j.Tasks, Attempts: j.Attempts, Nodes: s.Nodes, Holds: s.Holds, Bookings: s.Bookings, Usage: s.Usage}
}

func testEveryFieldIsStored(t *testing.T, location string) {
	original := filled(1)
	for _, seed := range []int64{1, 1000, 0} {
		want := filled(seed)
		j, was := &want.Jobs[0], &original.Jobs[0]
		// These never change.
		j.Key, j.Owner = was.Key, was.Owner
		a, b := &j.Attempts[0], &was.Attempts[0]
		a.Stage, a.Ordinal, a.Index, a.Number, a.Placement = b.Stage, b.Ordinal, b.Index, b.Number, b.Placement

		reopen(t, location, func(s *Store) { expect.OK(t, s.Save(readyOf(want))) })
		reopen(t, location, func(s *Store) {
			same(t, fmt.Sprint("seed ", seed), want, loaded(s, want.LastAttempt))
			stored := expect.Value(s.Job(7))
			same(t, "names", "j b", stored.Name+" "+stored.Stages[0].Name)
		})
	}
}

func testLoadLeavesHistoryBehind(t *testing.T, location string) {
	s := newStore(t, location)
	ready := readyOf(filled(1))
	expect.OK(t, s.Save(ready))
	ready.Jobs[0].State, ready.Attempts[0].Outcome = job.Failed, job.OutcomeFailed
	ready.Tasks[0].Deleted, ready.Nodes[0].Deleted, ready.Holds[0].Deleted = true, true, true
	ready.Bookings[0].Deleted, ready.Usage[0].Deleted = true, true
	expect.OK(t, s.Save(ready))

	same(t, "the stored state", state.Stored{LastJob: 7, LastAttempt: 8, LastBooking: 5}, loaded(s, 8))
	past, _, err := s.LoadJob(7)
	expect.OK(t, err)
	same(t, "job", &state.StoredJob{JobRecord: ready.Jobs[0], Stages: ready.Stages}, past)
	same(t, "attempt", ready.Attempts[0], expect.Value(s.Attempt(7, 8)))
	same(t, "ended", map[job.ID]job.State{7: job.Failed}, expect.Value(s.EndedStates([]job.ID{6, 7})))
}

func submission(id job.ID, owner, key string, in job.State) *state.Ready {
	return &state.Ready{
		Jobs:   []state.JobRecord{{ID: id, Key: key, Owner: queue.User{Name: owner}, State: in, Spec: &job.Spec{Stages: []job.Stage{job.NewStage("main")}}}},
		Stages: []state.StageRecord{{Job: id, State: in}},
	}
}

func testSaveIsAllOrNothing(t *testing.T, location string) {
	reopen(t, location, func(s *Store) {
		expect.OK(t, s.Save(submission(1, "u", "k", job.Waiting)))
		batch := submission(2, "u", "", job.Waiting)
		batch.Jobs = append(batch.Jobs, submission(3, "u", "k", job.Waiting).Jobs...)
		if s.Save(batch) == nil {
			t.Fatal("one key made two jobs")
		}
		fails(t, "a write after one that failed", s.Save(submission(2, "u", "", job.Waiting)), ErrUnavailable)
	})
	s := newStore(t, location)
	fails(t, "the first half", expect.ErrorOf(s.Job(2)), ErrNotFound)
	same(t, "last job", 1, expect.Value(s.Load()).LastJob)
}

func testAnyTextIsStored(t *testing.T, location string) {
	s := newStore(t, location)
	for i, text := range []string{"a\x00", "a\xff", "a\ufffd", "a\U0010ff00", "a\xed\xa0\x80", `a\x00'; --$1`} {
		ready := submission(job.ID(i+1), text, text, job.Waiting)
		ready.Jobs[0].Spec.Name, ready.Jobs[0].Note = text, text
		expect.OK(t, s.Save(ready))
		found := expect.Value(s.Job(expect.Value(s.JobByKey(text, text))))
		same(t, "texts", []string{text, text, text, text}, []string{found.Name, found.Note, found.Key, found.Owner.Name})
	}
}

func FuzzEscape(f *testing.F) {
	f.Add("é\x00\xff\ufffd\U0010ffff")
	f.Fuzz(func(t *testing.T, text string) {
		if escaped := escape(text); !utf8.ValidString(escaped) || strings.Contains(escaped, "\x00") || unescape(escaped) != text {
			t.Errorf("%q is stored as %q, and read as %q", text, escaped, unescape(escaped))
		}
	})
}

func testALargeBatchIsStored(t *testing.T, location string) {
	s := newStore(t, location)
	want, ready := state.Stored{LastJob: 111, LastAttempt: 1110}, new(state.Ready)
	for id := job.ID(1); id <= want.LastJob; id++ {
		one := submission(id, "u", "", job.Running)
		j := state.StoredJob{JobRecord: one.Jobs[0], Stages: one.Stages}
		for i := range 10 {
			j.Attempts = append(j.Attempts, attempt{Job: id, ID: job.AttemptID(int(id)*10 - 9 + i), Ordinal: i, Outcome: job.OutcomeRunning})
			record := task{Job: id, Ordinal: i, Attempts: int(id), Deleted: i%3 == 0}
			ready.Tasks = append(ready.Tasks, record)
			if !record.Deleted {
				j.Tasks = append(j.Tasks, record)
			}
		}
		want.Jobs = append(want.Jobs, j)
		ready.Jobs, ready.Stages, ready.Attempts = append(ready.Jobs, j.JobRecord), append(ready.Stages, j.Stages...), append(ready.Attempts, j.Attempts...)
	}
	expect.OK(t, s.Save(ready))
	same(t, "the stored state", want, loaded(s, want.LastAttempt))
}

func testJobs(t *testing.T, location string) {
	s := newStore(t, location)
	queued := submission(2, "v", "k", job.Running)
	queued.Jobs[0].Queue, queued.Jobs[0].Spec.Name = "root.a", "Étude 1"
	pinned := submission(3, "u", "", job.Waiting)
	pinned.Jobs[0].Spec.Stages[0].Partition = "lent"
	defaults := map[string]string{"root.a": "fast"}
	expect.OK(t, errors.Join(
		s.Save(submission(1, "u", "k", job.Succeeded)), s.Save(queued),
		s.Save(pinned), s.Save(submission(4, "u", "", job.Cancelled)),
	))
	for filter, want := range map[*JobFilter][]job.ID{
		{Limit: 9}:             {3, 2},
		{Limit: 9, Owner: "u"}: {3},
		{Limit: 9, IncludeEnded: true, Owner: "u"}:                                      {4, 3, 1},
		{Limit: 2, IncludeEnded: true, Before: 4}:                                       {3, 2},
		{Limit: 9, IncludeEnded: true, States: []job.State{job.Cancelled, job.Running}}: {4, 2},
		{Limit: 9, Search: "V"}:                                                         {2},
		{Limit: 9, Search: "%"}:                                                         nil,
		{Limit: 9, Search: "_"}:                                                         nil,
		{Limit: 9, Search: "\\"}:                                                        nil,
		{Limit: 9, Queue: "root"}:                                                       {2},
		{Limit: 9, Queue: "root.a"}:                                                     {2},
		{Limit: 9, Search: " v éTUDE "}:                                                 {2},
		{Limit: 9, Search: "étude x"}:                                                   nil,
		{Limit: 9, Search: "ROOT.A"}:                                                    {2},
		{Limit: 9, Search: "root/a"}:                                                    {2},
		{Limit: 9, Search: "root"}:                                                      nil,
		{Limit: 9, Search: "3.0"}:                                                       {3},
		{Limit: 9, Search: "v v v v v v v étude 1"}:                                     {2},
		{Limit: 9, IncludeEnded: true, Search: "1"}:                                     {2, 1},
		{Limit: 9, IncludeEnded: true, Search: "Job 1"}:                                 {1},
		{Limit: 9, Partition: &PartitionFilter{}}:                                       {2},
		{Limit: 9, Partition: &PartitionFilter{"", defaults}}:                           nil,
		{Limit: 9, Partition: &PartitionFilter{"fast", defaults}}:                       {2},
		{Limit: 9, Partition: &PartitionFilter{"lent", defaults}}:                       {3},
		{Limit: 9, Queue: "roo"}:                                                        nil,
	} {
		var got []job.ID
		for _, j := range expect.Value(s.Jobs(*filter)) {
			got = append(got, j.Stages[0].Job)
		}
		same(t, fmt.Sprintf("%+v", filter), want, got)
	}
	same(t, "u's key", 1, expect.Value(s.JobByKey("u", "k")))
	same(t, "v's key", 2, expect.Value(s.JobByKey("v", "k")))
	if id, err := s.JobByKey("u", ""); !errors.Is(err, ErrNotFound) {
		t.Errorf("no key gave %d, %v", id, err)
	}
}

func testAttemptsAndTasks(t *testing.T, location string) {
	s := newStore(t, location)
	ready := submission(1, "u", "", job.Running)
	ready.Stages[0].Next = 4
	ready.Tasks = []task{{Job: 1, Ordinal: 2, State: job.Waiting}, {Job: 1, Ordinal: 5, State: job.Cancelled}}
	ready.Attempts = []attempt{
		{ID: 1, Job: 1, Ordinal: 0, Number: 1, Outcome: job.OutcomeFailed},
		{ID: 2, Job: 2, Ordinal: 1, Number: 1, Outcome: job.OutcomeRunning},
		{ID: 3, Job: 1, Ordinal: 1, Number: 1, Outcome: job.OutcomeSucceeded},
		{ID: 4, Job: 1, Ordinal: 0, Number: 2, Outcome: job.OutcomeRunning},
	}
	expect.OK(t, s.Save(ready))
	for _, c := range []struct {
		filter AttemptFilter
		want   []job.AttemptID
	}{
		{AttemptFilter{Limit: 9}, []job.AttemptID{1, 3, 4}},
		{AttemptFilter{Limit: 1, After: 1}, []job.AttemptID{3}},
		{AttemptFilter{Limit: 9, Task: &TaskKey{0, 0}}, []job.AttemptID{1, 4}},
		{AttemptFilter{Limit: 9, Number: 1}, []job.AttemptID{1, 3}},
		{AttemptFilter{Limit: 9, Outcomes: []job.Outcome{job.OutcomeRunning}}, []job.AttemptID{4}},
		{AttemptFilter{Limit: 9, Outcomes: []job.Outcome{job.OutcomeRunning, job.OutcomeFailed}}, []job.AttemptID{1, 4}},
	} {
		c.filter.Job = 1
		var got []job.AttemptID
		for _, a := range expect.Value(s.Attempts(c.filter)) {
			got = append(got, a.ID)
		}
		same(t, fmt.Sprintf("%+v", c.filter), c.want, got)
	}
	same(t, "running", []job.AttemptID{4}, expect.Value(s.RunningAttempts(1)))
	same(t, "last", 4, expect.Value(s.LastAttempt(1)))
	for ordinal, want := range []bool{false, true, false, true, false, true} {
		same(t, fmt.Sprint("ended ", ordinal), want, expect.Value(s.TaskEnded(expect.Value(s.Job(1)), TaskKey{0, ordinal})))
	}
}

// The queries that run for each batch, watch or start must not grow with history.
func TestFrequentQueriesUseTheirIndexes(t *testing.T) {
	s := newStore(t, newPath(t))
	expect.OK(t, s.Save(submission(1, "u", "k", job.Running)))
	j := expect.Value(s.Job(1))
	for _, c := range []struct {
		index string
		query func(Reader)
	}{
		{"jobs_live", func(r Reader) { expect.Value(r.Jobs(JobFilter{Limit: 1})) }},
		{"jobs_live", func(r Reader) { expect.Value(r.Jobs(JobFilter{Limit: 1, Owner: "u"})) }},
		{"jobs_by_owner", func(r Reader) { expect.Value(r.Jobs(JobFilter{Limit: 1, Owner: "u", IncludeEnded: true})) }},
		{"jobs_by_key", func(r Reader) { expect.Value(r.JobByKey("u", "k")) }},
		{"jobs_by_end", func(r Reader) { expect.Value(r.Expired(time.Now())) }},
		{"attempts_running", func(r Reader) { expect.Value(r.storedJobs("WHERE " + isLive + " ORDER BY id")) }},
		{"attempts_running", func(r Reader) { expect.Value(r.RunningAttempts(1)) }},
		{"attempts_running", func(r Reader) { expect.Value(r.storedJobs("WHERE id = $1", 1)) }},
		{"attempts_running", func(r Reader) { expect.Value(r.TaskEnded(j, TaskKey{})) }},
		{"attempts_running", func(r Reader) { expect.Value(r.Attempts(AttemptFilter{Outcomes: []job.Outcome{job.OutcomeRunning}})) }},
	} {
		fresh := expect.Value(s.database.backend.dial(t.Context()))
		c.query(Reader{fresh})
		var plans []string
		for query := range fresh.statements {
			step := func(detail *string) []any { return []any{new(int), new(int), new(int), detail} }
			plans = append(plans, expect.Value(collect(s, step, "EXPLAIN QUERY PLAN "+query, 1, 1, 1, 1))...)
		}
		expect.OK(t, fresh.close())
		if plan := strings.Join(plans, "; "); !strings.Contains(plan, c.index) || strings.Contains(plan, "attempts USING PRIMARY KEY (job=?)") ||
			regexp.MustCompile(`SCAN (attempts|tasks|stages|specs)`).MatchString(plan) {
			t.Errorf("%s is not used: %s", c.index, plan)
		}
	}
}

func testAViewSeesOneStateAndHoldsUpNoSave(t *testing.T, location string) {
	s := newStore(t, location)
	expect.OK(t, s.Save(submission(1, "u", "", job.Waiting)))
	expect.OK(t, s.View(t.Context(), func(r Reader) error {
		same(t, "before", job.Waiting, expect.Value(r.Job(1)).State)
		expect.OK(t, s.Save(submission(1, "u", "", job.Failed)))
		same(t, "during", job.Waiting, expect.Value(r.Job(1)).State)
		return nil
	}))
	expect.OK(t, s.View(t.Context(), func(r Reader) error {
		same(t, "after", job.Failed, expect.Value(r.Job(1)).State)
		return nil
	}))
}

func TestFilesArePrivateAndTheIDLasts(t *testing.T) {
	path := newPath(t)
	var id string
	reopen(t, path, func(s *Store) { id = s.ID() })
	s := newStore(t, path)
	if other := newStore(t, newPath(t)); s.ID() != id || other.ID() == id {
		t.Errorf("the id was %q and is %q; another store has %q", id, s.ID(), other.ID())
	}
	entries := expect.Value(os.ReadDir(filepath.Dir(path)))
	same(t, "files", 4, len(entries))
	for _, entry := range entries {
		same(t, entry.Name(), 0o600, expect.Value(entry.Info()).Mode().Perm())
	}
}

func BenchmarkSave(b *testing.B) { benchmarkSave(b, func() string { return newPath(b) }) }

// benchmarkSave commits the ends of some tasks and the starts of as many more.
func benchmarkSave(b *testing.B, newLocation func() string) {
	for _, n := range []int{8, 1000} {
		b.Run(fmt.Sprint(n, "-tasks"), func(b *testing.B) {
			s := newStore(b, newLocation())
			ready := submission(1, "u", "", job.Running)
			expect.OK(b, s.Save(ready))
			ready.Jobs, ready.Attempts = nil, make([]attempt, 2*n)
			placement := state.Placement{Node: "n", Devices: []resource.Grant{{Name: "gpu", Address: "0", Amount: resource.One / 4}}}
			for first := 1; b.Loop(); first += n {
				ready.Stages[0].Next = first
				now := time.Now()
				for i := range ready.Attempts {
					outcome := []job.Outcome{job.OutcomeSucceeded, job.OutcomeRunning}[i/n]
					ready.Attempts[i] = attempt{ID: job.AttemptID(first + i), Job: 1, Placement: placement, Outcome: outcome, Started: now}
				}
				expect.OK(b, s.Save(ready))
			}
			b.ReportMetric(float64(b.N*n)/b.Elapsed().Seconds(), "tasks/s")
		})
	}
}

// BenchmarkLoad shows that a start takes time in proportion to the live jobs.
func BenchmarkLoad(b *testing.B) {
	for _, n := range []job.ID{1000, 10_000} {
		b.Run(fmt.Sprint(n, "-jobs"), func(b *testing.B) {
			s, ready := newStore(b, newPath(b)), new(state.Ready)
			for id := range n {
				one := submission(id+1, "u", "", job.Running)
				ready.Jobs, ready.Stages = append(ready.Jobs, one.Jobs...), append(ready.Stages, one.Stages...)
				ready.Attempts = append(ready.Attempts, attempt{Job: id + 1, ID: job.AttemptID(id + 1), Outcome: job.OutcomeRunning})
			}
			expect.OK(b, s.Save(ready))
			for b.Loop() {
				expect.Value(s.Load())
			}
		})
	}
}
