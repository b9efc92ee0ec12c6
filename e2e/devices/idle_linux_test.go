package devices

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/worker/device/smitest"
)

func TestAnIdleTaskIsWarnedAndEndedOnlyForWaitingWork(t *testing.T) {
	var told atomic.Bool
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if text, _ := io.ReadAll(r.Body); strings.Contains(string(text), "job 2 (notebook) is not using its GPUs") {
			told.Store(true)
		}
	}))
	defer webhook.Close()
	cards := smitest.Cards(2)
	cards[0].Says = map[string]string{"utilization.gpu": "[N/A]"}
	h := harness.NewGPUHost(t, cards...)
	h.Write("server.yaml", "queues: [{name: default, idle_timeout: 2s}]\nnotify: {webhook: '"+webhook.URL+"'}")
	server := h.StartServer("--config", "server.yaml")
	h.StartWorker("n", "--declare", "cpus=4")
	h.Start("run", "--name", "unmeasured", "--gpu", "1", "sh", "-c", "echo running; sleep 600").Says("running")
	notebook := h.Start("run", "--name", "notebook", "--notify", "failure", "--gpu", "1", "sh", "-c", "echo $$ > pid; sleep 600")
	notebook.Says("warning: the task is not using its GPUs")
	h.AwaitShown("idle_timeout lets it be ended", "show", "2")
	h.AwaitShown("1, idle ", "jobs")
	h.Await("the message", told.Load)

	// Use clears it.
	pid := h.AwaitPid("pid")
	setUse := func(percent int) {
		h.SMI.Change(func(s *smitest.State) {
			s.Cards[1].Utilisation, s.Cards[1].Processes = percent, []smitest.Process{{PID: pid, MiB: 100}}
		})
	}
	setUse(80)
	h.Await("the use to be seen", func() bool { return !strings.Contains(h.Allot("jobs"), "idle") })
	h.Allot("run", "-d", "--gpu", "1", "true")
	h.WantAttempts("2", "n:running")

	// A new server hears of idleness too.
	setUse(0)
	server.Crash()
	h.StartServer("--config", "server.yaml")
	h.Allot("wait", "3")
	h.WantShown("2", "idle for the 2s that queue root.default allows")
	h.WantAttempts("1", "n:running")
	if total := harness.Query[struct {
		Total struct {
			Held float64 `json:"gpu_hours"`
			Busy float64 `json:"busy_gpu_hours"`
			Idle float64 `json:"idle_gpu_hours"`
		}
	}](h.Sandbox, "usage").Total; total.Busy == 0 || total.Idle == 0 || total.Busy+total.Idle > total.Held/2 {
		t.Errorf("of two cards, one was measured, and the hours are %+v", total)
	}
	h.Allot("cancel", "--force", "1")
}
