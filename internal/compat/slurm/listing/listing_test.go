package listing

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
)

var (
	start = time.Date(2030, 6, 15, 13, 0, 0, 0, time.UTC)
	view  = &View{
		Now:      start.Add(65 * time.Second),
		Estimate: func(int64) []*allotv1.Wait { return nil },
		Explain:  func(int64) []*allotv1.Wait { return []*allotv1.Wait{{Stage: "main", Reason: "insufficient"}} },
		Account:  func(string) (uid, gid, group string) { return "1000", "1000", "ana" },
	}
)

// array is job 7, whose elements 10 to 19 are in many states.
func array() *allotv1.JobDetail {
	attempt := func(index int64, outcome allotv1.Outcome, code int32, note string) *allotv1.Attempt {
		return &allotv1.Attempt{
			Id: index, Stage: "main", Task: index, Number: 1, Node: "n1", Outcome: outcome, ExitCode: &code, Note: note,
			StartTime: timestamppb.New(start), EndTime: timestamppb.New(start.Add(time.Minute)),
		}
	}
	const waiting, failed = allotv1.State_STATE_WAITING, allotv1.State_STATE_FAILED
	return &allotv1.JobDetail{
		Job: &allotv1.Job{Id: 7, Name: "a long\nname", User: "ana", Queue: "root.lab", Counts: &allotv1.Counts{Waiting: 4, Running: 2}},
		Spec: &allotv1.JobSpec{NumberTasks: true, Stages: []*allotv1.StageSpec{{
			Name: "main", Array: "10-19%4", Time: durationpb.New(26 * time.Hour), Slurm: &allotv1.SlurmSpec{Output: "o"},
		}}},
		Attempts: []*allotv1.Attempt{
			attempt(10, allotv1.Outcome_OUTCOME_SUCCEEDED, 0, ""), attempt(11, allotv1.Outcome_OUTCOME_FAILED, 3, ""),
			attempt(12, allotv1.Outcome_OUTCOME_FAILED, 143, "the time limit of 26h was reached"), attempt(13, allotv1.Outcome_OUTCOME_EVICTED, 143, ""),
			attempt(14, allotv1.Outcome_OUTCOME_RUNNING, 0, ""), attempt(15, allotv1.Outcome_OUTCOME_RUNNING, 0, ""),
		},
		Stopping: map[int64]allotv1.Outcome{15: allotv1.Outcome_OUTCOME_CANCELLED},
		Ranges: []*allotv1.TaskRange{
			{First: 1, Count: 2, State: failed, Attempts: 1}, {First: 3, Count: 1, State: waiting, Attempts: 1}, {First: 6, Count: 1, State: waiting},
			{First: 7, Count: 1, State: allotv1.State_STATE_CANCELLED}, {First: 8, Count: 2, State: waiting},
		},
	}
}

func queue(format Format[*Record], ids string) string {
	var out strings.Builder
	format.Write(&out, expect.Value(Records(array(), expect.Value(ParseSelectors(ids)), false)), true)
	return out.String()
}

func TestRecordsOfAnArray(t *testing.T) {
	var out strings.Builder
	format := expect.Value(view.AccountingFields().ParseAccounting("jobid,JobIDRaw,state,exit,Elapsed,nodelist,restarts"))
	format.WriteAccounting(&out, expect.Value(Records(array(), nil, false)), Style{Parsable: true})
	expect.Equal(t, "sacct", out.String(), `JobID|JobIDRaw|State|ExitCode|Elapsed|NodeList|Restarts
7_10|7|COMPLETED|0:0|00:01:00|n1|0
7_11|8|FAILED|3:0|00:01:00|n1|0
7_12|9|TIMEOUT|0:0|00:01:00|n1|0
7_13|10|PENDING|0:0|00:00:00|None assigned|1
7_14|11|RUNNING|0:0|00:01:05|n1|0
7_15|12|CANCELLED|0:0|00:01:05|n1|0
7_[16,18-19%4]|13|PENDING|0:0|00:00:00|None assigned|0
7_17|14|CANCELLED|0:0|00:00:00|None assigned|0
`)
}

func TestRunningOutOfMemoryIsNoExitOfZero(t *testing.T) {
	detail := array()
	detail.Attempts[2].Note = "it ran out of memory and was killed"
	var out strings.Builder
	format := expect.Value((&View{}).AccountingFields().ParseAccounting("state,exitcode"))
	format.WriteAccounting(&out, expect.Value(Records(detail, expect.Value(ParseSelectors("7_12")), false)), Style{Parsable: true, NoHeader: true})
	expect.Equal(t, "sacct", out.String(), "OUT_OF_MEMORY|0:125\n")
}

func TestSelectors(t *testing.T) {
	format := expect.Value(view.QueueFields().ParseLetters("%i"))
	for ids, want := range map[string]string{"7_14": "7_14", "8,16": "7_11 7_19", "7_[12,18-25]": "7_12 7_[18-19%4]", "17 6 8_11": ""} {
		expect.Equal(t, ids, strings.Join(strings.Fields(queue(format, ids))[1:], " "), want)
	}
}

func TestFormats(t *testing.T) {
	fields := view.QueueFields()
	expect.Equal(t, "by letters", queue(expect.Value(fields.ParseLetters("<%.6i|%8j|%t %M %l %R>")), "7_[13-15]"), `< JOBID|NAME    |ST TIME TIME_LIMIT NODELIST(REASON)>
<  7_13|a long?n|PD 0:00 1-02:00:00 (Resources)>
<  7_14|a long?n|R 1:05 1-02:00:00 n1>
<  7_15|a long?n|CG 1:05 1-02:00:00 n1>
`)
	expect.Equal(t, "by names", queue(expect.Value(fields.ParseNames("jobid:.6,Account:|,State")), "11"), " JOBIDACCOUNT|STATE               \n    11lab|RUNNING             \n")

	var out strings.Builder
	expect.Value(view.AccountingFields().ParseAccounting("JobID,JobName%5,State%-10")).WriteAccounting(&out, expect.Value(Records(array(), nil, false))[:1], Style{})
	expect.Equal(t, "sacct's table", out.String(), "JobID        JobNa State      \n------------ ----- ---------- \n7_10         a lo+ COMPLETED  \n")
	expect.Error(t, expect.ErrorOf(fields.ParseNames("Staet")), `did you mean "State"`)
}

func TestSort(t *testing.T) {
	records := expect.Value(Records(array(), expect.Value(ParseSelectors("7_[10,13-14]")), false))
	expect.OK(t, view.QueueFields().Sort(records, "t"))
	expect.Equal(t, "by state", []State{records[0].State, records[1].State, records[2].State}, []State{Pending, Running, Completed})
	for _, pair := range [][2]string{{"n2", "n10"}, {"9_10", "10_1"}, {"-5", "-1"}, {"59:00", "1:00:00"}} {
		expect.Equal(t, pair[0]+" before "+pair[1], CompareNaturally(pair[0], pair[1]), -1)
	}
}

func FuzzFormats(f *testing.F) {
	for _, seed := range []string{"%all", "all", "%#P %.3j%", "Name:.4x,", "JobName%-3 s", "7_[1-3:2].batch"} {
		f.Add(seed)
	}
	records := expect.Value(Records(array(), nil, false))
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseSelectors(text)
		for _, parse := range []func(string) (Format[*Record], error){view.QueueFields().ParseLetters, view.QueueFields().ParseNames, view.AccountingFields().ParseAccounting} {
			if format, err := parse(text); err == nil && !strings.Contains(text, "\n") {
				var out strings.Builder
				format.Write(&out, records, false)
				expect.Equal(t, "lines", strings.Count(out.String(), "\n"), len(records))
			}
		}
	})
}
