package view

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	allotv1 "github.com/allot/allot/api/allot/v1"
)

func TestUseStandsBesideItsRolesRequest(t *testing.T) {
	found := &allotv1.GetJobResponse{Spec: &allotv1.JobSpec{Stages: []*allotv1.StageSpec{{Name: "main", Roles: []*allotv1.RoleSpec{
		{Resources: &allotv1.Resources{Cpus: "8"}},
		{Tasks: 2, Resources: &allotv1.Resources{Cpus: "2", MemoryMib: 4096}},
	}}}}}
	attempt := func(peak int64, outcome allotv1.Outcome) *allotv1.Attempt {
		const enforced, watched = allotv1.Enforcement_ENFORCEMENT_ENFORCED, allotv1.Enforcement_ENFORCEMENT_WATCHED
		return &allotv1.Attempt{
			Job: 7, Stage: "main", Task: 2, Number: 1, Outcome: outcome, Devices: []*allotv1.Grant{{Name: "gpu", Address: "0", Amount: 0.5}},
			StartTime: timestamppb.New(time.Unix(100, 0)), EndTime: timestamppb.New(time.Unix(120, 0)),
			Use: &allotv1.Use{
				CpuTime: durationpb.New(30 * time.Second), PeakMemoryMib: 2714, PeakGpuMemoryMib: peak, GpuMemoryLimitMib: 20480,
				GpuPercent: new(int32(63)), Cpus: enforced, Memory: enforced, Gpu: watched,
			},
		}
	}
	const succeeded, failed = allotv1.Outcome_OUTCOME_SUCCEEDED, allotv1.Outcome_OUTCOME_FAILED
	for name, c := range map[string]struct {
		other  *allotv1.Attempt
		advice string
	}{
		"the largest decides":    {attempt(100, succeeded), "stage main: for its memory, --gpu 0.25 would have done\n"},
		"one needs nearly all":   {attempt(18000, succeeded), ""},
		"one was not measured":   {attempt(0, succeeded), ""},
		"one failed, perhaps so": {attempt(100, failed), ""},
	} {
		var out strings.Builder
		if err := WriteUse(&out, NewMeasuredAttempts(found, []*allotv1.Attempt{attempt(8860, succeeded), c.other}), true); err != nil {
			t.Fatal(err)
		}
		lines := strings.SplitAfterN(out.String(), "\n", 5)
		const want = "30s 1.50 of 2, enforced 2714Mi of 4Gi, enforced 8860Mi of 20Gi (0.22 of a card), watched 63% -"
		if !strings.HasSuffix(strings.Join(strings.Fields(lines[2]), " "), want) || lines[4] != c.advice {
			t.Errorf("%s: got%s", name, out.String())
		}
	}
}

func TestARunningAttemptsMeanIsOfTheTimeThatWasMeasured(t *testing.T) {
	running := &allotv1.Attempt{
		StartTime: timestamppb.New(time.Now().Add(-time.Minute)),
		Use:       &allotv1.Use{CpuTime: durationpb.New(60 * time.Second), Age: durationpb.New(30 * time.Second)},
	}
	if mean := NewMeasuredAttempts(nil, []*allotv1.Attempt{running})[0].Use.MeanCPUs; mean != 2 {
		t.Errorf("the mean is %v CPUs, not 2", mean)
	}
}
