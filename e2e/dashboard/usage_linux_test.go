//go:build integration

package dashboard

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/store"
)

// storePast leaves a database in which three users have had a job on each of the 20 days before today. u1's held 8 GPUs for
// 12 hours, and used them for 9. u2's held 2 all day, and left them idle. u3's was not measured, and held 1 to 5 all day.
func storePast(s *harness.Sandbox, today time.Time) {
	dir := home.Home(s.Path("home"))
	s.Check(dir.CreateForServer())
	database, err := store.Open(s.Context(), dir.Database(), slog.New(slog.DiscardHandler))
	s.Check(err)
	leading, err := database.Lead(s.Context())
	s.Check(err)
	var past state.Ready
	ran := func(user, leaf string, start time.Time, gpus int, length time.Duration, use job.Use) {
		id, stage := job.ID(len(past.Jobs)+1), job.NewStage("main")
		stage.Command = []string{"train"}
		past.Jobs = append(past.Jobs, state.JobRecord{
			ID: id, Owner: queue.User{Name: user}, Queue: leaf, Spec: &job.Spec{Stages: []job.Stage{stage}},
			State: job.Succeeded, Submitted: start.Add(-5 * time.Minute), Started: start, Ended: start.Add(length),
		})
		past.Stages = append(past.Stages, state.StageRecord{Job: id, State: job.Succeeded, Next: 1})
		attempt := state.AttemptRecord{ID: job.AttemptID(id), Job: id, Number: 1, Outcome: job.OutcomeSucceeded, Started: start, Ended: start.Add(length), Use: use}
		for i := range gpus {
			attempt.Devices = append(attempt.Devices, resource.Grant{Name: resource.GPU, Address: strconv.Itoa(i), Amount: resource.One})
		}
		past.Attempts = append(past.Attempts, attempt)
	}
	for ago := 20; ago > 0; ago-- {
		start := today.AddDate(0, 0, -ago)
		ran("u1", "root.research.language", start, 8, 12*time.Hour, job.Use{GPUBusy: 9 * time.Hour, GPUIdle: 3 * time.Hour})
		ran("u2", "root.teaching", start, 2, store.Day, job.Use{GPUIdle: store.Day})
		ran("u3", "root.research.language", start, 1+ago%5, store.Day, job.Use{})
	}
	s.Check(leading.Save(&past))
	s.Check(leading.Resign())
	s.Check(database.Close())
}

func TestUsageShowsWhoHeldGPUsAndWhatIsBooked(t *testing.T) {
	s, today := harness.New(t), time.Now().UTC().Truncate(store.Day)
	storePast(s, today)
	l := s.StartTLSServer(labFile)
	joinStandIn(l, "a100-1", "A100")
	joinStandIn(l, "a100-2", "A100")
	u4 := l.WithToken(l.NewToken("--user", "u4"))
	u4.Allot("run", "-d", "--cwd", "/srv", "--queue", "teaching", "--gpu", "2", "--name", markup, "notebook")
	l.Allot("book", "--from", "+24h", "--for", "48h", "--gpu", "4", "--users", "u4", "--force", "--note", markup)
	l.Allot("book", "--from", "+72h", "--for", "24h", "--nodes", "a100-2", "--maintenance", "--force")
	b := newBrowser(s)
	b.open(l.Allot("dashboard"))
	b.eval("window.loadedOnce = true")
	const days, hours = "[aria-label='GPUs by day']", "section[aria-label=GPU-hours]"

	b.atEachWidth(func() {
		b.press("nav a", "Usage")
		b.holdsTexts(hours+" tr:nth-child(-n+3) td", "u1,,1,920,1,440,480,0,u3,,1,440,0,0,1,440,u2,,960,0,960,0")
		b.steer("Held by day", kb.End+strings.Repeat(kb.ArrowLeft, 5)) // u3 has 1 or, once midnight has passed, 5
		u3 := 1 + (5-int(time.Since(today)/store.Day))%5
		b.displays(days+" .readout p", fmt.Sprintf("%d GPUs held, 3 busy", 6+u3))
		b.holdsTexts(days+" li", fmt.Sprintf("u14 held, 3 busy,u3%d held, not measured,u22 held, 0 busy,u40 held", u3))
		b.eval(`document.querySelector("[value=queue]").click()`)
		b.shows(hours+" tr", "research.language3,360")
		b.displays("[aria-label='Idle holders'] td", "2 of 2")
		b.shows("[aria-label='Idle holders'] tr", "u4teaching2 of 240m 0s")
		b.displays(".bookings td", "4 GPUs on a100-")
		b.holds(`[...document.querySelectorAll(".bookings .track i")].map(e => [e.offsetLeft, e.offsetWidth].map(px => Math.round(4 * px / e.parentNode.offsetWidth)))`, "1,2,3,1")
		b.shows(".standings tr", "u4")
		b.displays(".standings b", "teaching")
	})
	b.press("nav a", "Usage")
	b.shows(days+" li", "u1")
	b.steer("Held by day", kb.ArrowLeft)
	b.shows(".bookings", markup)
	b.shows(".standings", "u4")
	b.picture("usage")
	b.wantTextOnly()
}

func TestAWaitingJobShowsItsEstimatedStart(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "gpu=1", "--declare", "cpus=4")
	s.Allot("run", "-d", "--gpu", "1", "sleep", "600")
	s.Allot("run", "-d", "--gpu", "1", "true")
	b := newBrowser(s)
	b.open(s.Allot("dashboard"))
	b.shows("h1", "Cluster")
	b.visit("#/jobs/2")
	b.shows(".estimate", "No estimate of its start: neither a time limit")
	s.Allot("update", "1", "--time", "30h")
	b.shows(".estimate", "Estimated start: ")
	b.holds(`/, in \d+[mhd].*, and probably between .+ and .+\.$/.test(document.querySelector(".estimate").textContent)`, "true")
	b.atEachWidth(func() { b.displays(".estimate", "Estimated start: ") })
	b.picture("estimate")
}
