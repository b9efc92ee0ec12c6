package queues

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestABookingKeepsRoomThroughARestart(t *testing.T) {
	s := harness.New(t)
	s.Write("server.yaml", "queues: [default]\ngroups: {vision: [u2]}")
	server := s.StartServer("--config", "server.yaml")
	s.StartWorker("a-1", "--declare", "gpu=2", "--declare", "cpus=4")
	s.Start("run", "--gpu", "2", "sh", "-c", "echo running; "+harness.UntilReleased).Says("running")

	s.Refuses(1, `--from: "01/02 9:00" is ambiguous`, "book", "--from", "01/02 9:00", "--for", "1h", "--gpu", "1", "--users", "u1")
	s.Refuses(1, "which is in the past", "book", "--from", "yesterday", "--for", "1h", "--gpu", "1", "--users", "u1")
	s.Refuses(1, "it needs 3 GPUs", "book", "--for", "1h", "--gpu", "3", "--users", "u1")
	s.Start("book", "--from", "+2d", "--for", "1h", "--nodes", "a-[1-1]", "--maintenance").Exits(0).Says("(maintenance)")
	s.WantAttempts("1", "a-1:running")

	s.Start("book", "--for", "1d", "--gpu", "1", "--users", "u1,@vision", "--note", "deadline").Exits(0).Says("active")
	s.AwaitShown("booked for other users (booking 2)", "why", "1")
	s.Start("nodes").Exits(0).Says("booking 2 keeps 1 GPU on a-1 for u1,@vision until")
	server.Crash()
	s.StartServer("--config", "server.yaml")
	listed := harness.Query[[]struct {
		ID, GPUs    int
		State, Note string
		Users       []string
	}](s, "bookings")
	if len(listed) != 2 || listed[0].ID != 2 || listed[0].Note != "deadline" || strings.Join(listed[0].Users, " ") != "u1 @vision" ||
		listed[1].State != "booked" || listed[1].GPUs != 2 {
		t.Errorf("the bookings are %+v", listed)
	}
	s.Allot("unbook", "2")
	s.Refuses(1, "there is no booking 2", "unbook", "2")
	s.Release()
	s.Allot("wait", "1")
	s.WantAttempts("1", "a-1:evicted", "a-1:succeeded")
}

func TestAQueuesAdminsBookWithinItsGuarantee(t *testing.T) {
	s := harness.New(t)
	server := s.StartTLSServer(`
groups: {vision: [u1, u2]}
queues: [{name: vision, capacity: 1w, submitters: "@vision", admins: u1}, {name: speech, capacity: 1w, submitters: u3}]`)
	s.StartWorker("n", "--declare", "gpu=4", "--declare", "cpus=4")
	admin, member := server.WithToken(server.NewToken("--user", "u1")), server.WithToken(server.NewToken("--user", "u2"))
	book := func(gpus string, more ...string) []string {
		return append([]string{"book", "--from", "+1d", "--for", "1d", "--users", "@vision", "--gpu", gpus}, more...)
	}
	member.Refuses(1, "may not make this booking", book("1")...)
	admin.Refuses(1, "may not make this booking", book("1", "--queue", "speech")...)
	admin.Refuses(1, "is guaranteed 2", book("3")...)
	admin.Refuses(1, `did you mean "vision"?`, book("1", "--users", "@vison")...)
	admin.Refuses(1, "write @vision", book("1", "--users", "vision")...)
	admin.Allot("book", "--from", "+1d", "--for", "1d", "--users", "u2", "--gpu", "2") // who is in the queue by a group
	s.Refuses(1, "from the guarantee of queue root.speech", book("1")...)
	s.Allot(book("1", "--force", "--queue", "speech")...)
	member.Start("bookings").Exits(0).Says("@vision")
	member.Refuses(1, "may cancel booking 1", "unbook", "1")
	admin.Refuses(1, "may cancel booking 2", "unbook", "2")
	admin.Allot("unbook", "1")
}

func TestCreatedQueuesInBookingsAndSlurm(t *testing.T) {
	s := harness.New(t)
	server := s.StartTLSServer(`
queues: [{name: users, capacity: 1w, admins: u1, template: {capacity: 1w, admins: u2}}, {name: default, capacity: 1w}]
queue_mappings: [{user: "*", queue: "users.%user"}]`)
	s.StartWorker("n", "--declare", "gpu=4", "--declare", "cpus=4")
	above, below := server.WithToken(server.NewToken("--user", "u1")), server.WithToken(server.NewToken("--user", "u2"))
	book := []string{"book", "--from", "+1d", "--for", "1d", "--users", "u2", "--gpu", "2", "--queue", "users.u2"}
	below.Refuses(1, "it counts against queue root.users,", book...)
	above.Allot(book...)
	above.Refuses(1, "has no group", append(book, "--users", "@no-such-group-here")...)

	below.Start("sacctmgr", "-nP", "show", "account").Exits(0).Says("users.u2")
	for _, account := range []string{"users.u2", "u2", "users.other"} {
		below.Allot("sbatch", "--hold", "--account", account, "--wrap", "true")
	}
	below.Refuses(1, "no such name", "sbatch", "--account", "other", "--wrap", "true")
	var queues []string
	for _, j := range harness.Query[[]struct{ Queue string }](s, "jobs") {
		queues = append(queues, j.Queue)
	}
	if slices.Sort(queues); !slices.Equal(queues, []string{"root.users.other", "root.users.u2", "root.users.u2"}) {
		t.Errorf("the jobs are in %q", queues)
	}
}

func TestSharesAndUsageOutliveJobs(t *testing.T) {
	s, _, gpuHours := runThreeJobs(t)
	s.Write("server.yaml", "queues: [default, research]\nretention: 1s")
	s.Allot("reload")
	s.Await("the jobs to be removed", func() bool { return len(harness.Query[[]struct{}](s, "jobs", "--all")) == 0 })
	usage := harness.Query[struct {
		Total struct {
			Jobs, Attempts int
			GPUHours       float64 `json:"gpu_hours"`
		}
	}](s, "usage", "--since", "1h")
	if total := usage.Total; total.Jobs != 3 || total.Attempts != 6 || math.Abs(total.GPUHours-gpuHours) > 1e-9 {
		t.Errorf("usage is %+v, where the attempts had %g GPU-hours", total, gpuHours)
	}
	s.Start("usage", "--by", "day", "--csv").Exits(0).Says("day,jobs,").Says("\n2")

	users := 0.0
	for _, row := range harness.Query[struct {
		Standings []struct {
			User     string
			GPUHours float64 `json:"gpu_hours"`
		}
	}](s, "shares").Standings {
		if row.User != "" {
			users += row.GPUHours
		}
	}
	if users < gpuHours/2 || users > gpuHours*2 {
		t.Errorf("the users stand at %g GPU-hours, and have had %g", users, gpuHours)
	}
	s.Start("shares").Exits(0).Says("research").Says("for half after 7d")
}
