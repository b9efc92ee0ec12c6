package member

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/model/job"
)

var (
	plain   = map[string]int64{"cores": 1, "memory": 1024}
	withGPU = map[string]int64{"cores": 1, "memory": 1024, "gpu": 1}
)

// rig has an allocator for an application that begins with one executor.
type rig struct {
	*testing.T
	*allocator
}

func newRig(t *testing.T, most string, earlier ...job.Role) rig {
	conf := spark.Conf{
		"spark.dynamicAllocation.enabled": "true", "spark.dynamicAllocation.initialExecutors": "1", "spark.dynamicAllocation.maxExecutors": most,
	}
	app := expect.Value(spark.Submission{Conf: conf}.Application())
	return rig{t, expect.Value(newAllocator(spark.Plan{Conf: conf}, append(app.Roles(), earlier...)))}
}

func wants(id int, amounts map[string]int64, target, executors int) profile {
	return profile{profileID{"app", id}, amounts, target, executors, math.MaxInt32}
}

// step checks what is decided, and takes it as done. workers lists ranks, with a * after each that is busy.
func (r rig) step(workers, want string, profiles ...profile) {
	r.Helper()
	now := report{Profiles: profiles}
	for word := range strings.FieldsSeq(workers) {
		rank, busy := strings.CutSuffix(word, "*")
		now.Workers = append(now.Workers, worker{"w" + rank, expect.Value(strconv.Atoi(rank)), busy})
	}
	got, changes, refused := r.decide(now)
	for _, c := range changes {
		verb := map[bool]string{true: "resize", false: "add"}[c.role.added]
		got = append(got, fmt.Sprintf("%s %s %d %v", verb, c.role.Name, c.size.tasks, c.release))
		c.role.added, c.role.told = true, c.size
	}
	if refused != nil {
		got = append(got, refused.Error())
	}
	expect.Equal(r.T, "with the workers "+workers, strings.Join(got, "; "), want)
}

func TestTheGangFollowsTheTarget(t *testing.T) {
	r := newRig(t, "3")
	r.step("", "resize executor 1 [1]")
	r.step("1", "", wants(0, plain, 0, 0)) // Spark registers before it asks for anything
	r.step("1", "launch app 0 w1", wants(0, plain, 1, 0))
	r.step("1*", "resize executor 3 [2 3]", wants(0, plain, 3, 1))
	r.step("1* 3", "launch app 0 w3", wants(0, plain, 3, 1))
	// The member that is still starting goes, and those with executors stay until Spark removes those.
	r.step("1* 3*", "resize executor 2 [2]", wants(0, plain, 0, 2))
	r.step("1 3*", "resize executor 1 [1 2]", wants(0, plain, 0, 1))
	r.step("3", "resize executor 0 [1 2 3]")
}

func TestAProfileRunsOnlyOnItsOwnMembers(t *testing.T) {
	r := newRig(t, "3")
	r.step("1", "resize executor 0 [1]; add executor-2 1 [4]", wants(0, plain, 0, 0), wants(1, withGPU, 1, 0))
	r.step("4", "launch app 1 w4; resize executor 2 [1 2]", wants(0, plain, 2, 0), wants(1, withGPU, 1, 0))
	// While one profile keeps an executor, another of that size needs a role of its own. Later it need not.
	r.step("4*", "resize executor 0 [1 2]; add executor-3 3 [7 8 9]", wants(1, withGPU, 0, 1), wants(2, withGPU, 3, 0))
	r.step("4", "launch app 3 w4", wants(2, withGPU, 3, 0), wants(3, withGPU, 1, 0))
}

func TestARestartedDriverGivesUpItsEarlierRoles(t *testing.T) {
	r := newRig(t, "3", spark.ProfileRole("executor-2", expect.Value(spark.Plan{Conf: spark.Conf{}}.ProfileSize(withGPU)), 3))
	r.step("", "resize executor 1 [1]; resize executor-2 0 []")
	r.step("", "resize executor 0 [1]; resize executor-2 1 [4]", wants(1, withGPU, 1, 0))
}

func TestProfilesShareTheApplicationsCores(t *testing.T) {
	first, second := wants(0, plain, 2, 0), wants(1, withGPU, 3, 0)
	first.CoresLeft, second.CoresLeft = 3, 3
	newRig(t, "3").step("", "resize executor 2 [1 2]; add executor-2 1 [4]", first, second)
}

func TestAnApplicationThatTurnsItOffGetsAFixedNumber(t *testing.T) {
	newRig(t, "100").step("", "resize executor 2 [1 2]", wants(0, plain, math.MaxInt32, 0))
}

func TestProfilesThatCannotHaveExecutors(t *testing.T) {
	newRig(t, "3").step("", "ResourceProfile 1 cannot have executors: spark.executor.memory is 100m, but Spark needs at least 450m",
		wants(1, map[string]int64{"memory": 100}, 1, 0))

	var many []profile
	for id := range 20 {
		many = append(many, wants(id, withGPU, 1, 0))
	}
	newRig(t, "4999").step("", "ResourceProfile 13 cannot have executors: the other profiles have taken all of a gang's 10000 ranks: "+
		"lower spark.dynamicAllocation.maxExecutors", many...)
}
