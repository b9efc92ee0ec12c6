//go:build integration

package dashboard

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/chromedp/chromedp"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/e2e/harness"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
)

const labFile = `
hold_after: 1s
lease: 1h
queues:
  - {name: research, capacity: 3w, queues: [{name: vision, capacity: 1w}, {name: speech, capacity: 1w}, {name: language, capacity: 2w}]}
  - {name: teaching, capacity: 1w, limit: "[gpu=8]"}
`

// TestDashboardDrawsALab also makes the picture in the docs.
func TestDashboardDrawsALab(t *testing.T) {
	l := harness.New(t).StartTLSServer(labFile)
	const a100, h100 = "NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3"
	joinStandIn(l, "a100-1", a100)
	joinStandIn(l, "a100-2", a100,
		&wire.Condition{Name: "gpu", Address: "5", Fault: "2 uncorrected ECC errors"},
		&wire.Condition{Name: "gpu", Address: "7", Foreign: int64(resource.One / 10 * 6), Holder: "pid 48213 (python)"})
	joinStandIn(l, "h100-1", h100)
	l.Allot("node", "drain", "a100-2", "--device", "6", "--reason", "fan swap")
	users := map[string]*harness.Sandbox{}
	submit := func(user, queue, name, flags string) {
		if users[user] == nil {
			users[user] = l.WithToken(l.NewToken("--user", user))
		}
		users[user].Allot(strings.Fields(fmt.Sprintf("run -d --cwd /srv --cpus 2 --memory 16Gi --queue %s --name %s %s -- python train.py --seed {index}", queue, name, flags))...)
	}
	submit("u1", "language", "pretrain", "--gpu 4 --gpu-model H100")
	submit("u2", "speech", "asr-finetune", "--gpu 2 --gpu-model H100")
	submit("u3", "vision", "lr-sweep", "--gpu 1/3 --tasks 11 --gpu-model A100")
	submit("u2", "speech", "vocoder", "--gpu 0.5 --tasks 5 --gpu-model A100")
	submit("u4", "teaching", "notebook", "--gpu 0.25 --tasks 7 --gpu-model A100")
	submit("u3", "vision", "segment", "--gpu 1 --tasks 3 --gpu-model A100")
	submit("u1", "language", "eval", "--gpu 0.5 --gpu-model A100")
	submit("u1", "language", "distil", "--gpu 4 --gpu-model H100 --preemptible=false")

	b := newBrowser(l.Sandbox)
	b.open(l.Allot("dashboard"))
	b.shows(".device .held", "held for job 8")
	b.shows(".remarks", "gpu 5 faulty: 2 uncorrected ECC errors")
	b.shows(".remarks", "gpu 6 drained: fan swap")
	b.shows(".remarks", "gpu 7 0.6 in foreign use, by pid 48213 (python)")
	share := func(selector, text string) string {
		return fmt.Sprintf("(e => (e.offsetWidth / e.parentNode.offsetWidth).toFixed(1))(%s)", withText(selector, text))
	}
	b.holds(fmt.Sprintf("[%s, %s, %s]", share(".device a", "pretrain"), share(".device a", "lr-sweep"), share(".device .foreign", "")), "1.0,0.3,0.6")
	b.shows(".figure", "29and 1 waiting")
	b.picture("cluster")
	b.do(chromedp.Click(chromedp.CSS(".toggle")))
	const names = `[...document.querySelectorAll("h3")].map(e => e.textContent)`
	b.holds(names, "a100-2")

	b.press("nav a", "Queues")
	b.shows("tr", "vision")
	b.picture("queues")
	b.holds("[..."+withText("tr", "teaching")+".cells].slice(2).map(e => e.textContent)", "1.75,5.5,0,8,0,7,0")
	b.press(".branch a", "speech")
	b.holds(`[...document.querySelectorAll("td bdi")].map(e => e.textContent)`, "vocoder,asr-finetune")
	b.press("nav a", "Jobs")
	b.shows("td", "pretrain")
	b.picture("jobs")
	b.press("td a", "lr-sweep")
	b.shows("#log", "epoch 20")
	b.shows(".use", "18.2 GiB of 26.7 GiB")
	b.picture("job")

	submit("u4", "teaching", "crumbs"+strings.Repeat("_and_more", 8), "--gpu 0.001 --tasks 300 --cpus 0.01 --memory 1Mi --gpu-model A100")
	b.press("nav a", "Jobs")
	b.shows("td", "crumbs")
	b.picture("long-name")
	b.visit("#/jobs/9")
	b.shows("td", "0.001 GPUs")
	b.press("nav a", "Cluster")
	b.shows(".device a", "crumbs")
	b.holds(`[...document.querySelectorAll(".device")].every(e => e.lastChild.getBoundingClientRect().right < e.getBoundingClientRect().right + 3)`, "true")

	for i := range 23 {
		joinStandIn(l, fmt.Sprint("spare-", i+1), []string{"T4", a100}[min(i, 1)])
	}
	submit("a.long.user.name", "vision", "quarters", "--gpu 0.25 --tasks 4 --gpu-model T4")
	b.atEachWidth(func() { b.displays("[aria-label=spare-1] .caption span", "a.long.user.name 1") })
	b.shows(".pager", "1–24 of 26")
	b.press("button", "Next")
	b.holds(names, "spare-22,spare-23")
	b.do(chromedp.KeyEvent("\t", chromedp.KeyModifiers(chromedp.ModifierShift)), chromedp.KeyEvent("\r"))
	b.shows(".pager", "1–24 of 26")
	b.visit("#/?from=24")
	b.shows(".pager", "25–26 of 26")
	b.do(chromedp.SendKeys(chromedp.CSS("input[type=search]"), "u2"))
	b.holds(names+`.includes("h100-1") && !document.querySelector(".pager")`, "true")
}

// joinStandIn joins a node of eight GPUs whose tasks only seem to run, and never end.
func joinStandIn(l *harness.TLSServer, name, model string, conditions ...*wire.Condition) {
	stream, err := client.New(client.InHome(home.Home(l.Path("home")))).Worker().Session(l.Context())
	l.Check(err)
	l.Cleanup(func() { _ = stream.CloseRequest() })
	join := &wire.Join{Host: name, Incarnation: name, Cpus: int64(resource.Whole(64)), MemoryMib: 512 << 10, Conditions: conditions}
	for i := range 8 {
		join.Devices = append(join.Devices, &wire.Device{Name: "gpu", Address: strconv.Itoa(i), Model: model, MemoryMib: 80 << 10})
	}
	for _, message := range []*wire.WorkerMessage{{Hello: &wire.Hello{Protocol: wire.Protocol, Node: name}}, {Join: join}} {
		l.Check(stream.Send(message))
		_, err = stream.Receive()
		l.Check(err)
	}
	go seemBusy(stream)
}

func seemBusy(stream *connect.BidiStreamForClientSimple[wire.WorkerMessage, wire.ServerMessage]) {
	var output []byte
	for epoch := 1; epoch <= 20; epoch++ {
		output = fmt.Appendf(output, "epoch %2d  loss %.4f\n", epoch, 0.2+2/float64(epoch))
	}
	use := &allotv1.Use{
		CpuTime: durationpb.New(9 * time.Second), PeakMemoryMib: 5900, PeakGpuMemoryMib: 18600, GpuMemoryLimitMib: 27306, GpuIdleFor: durationpb.New(40 * time.Minute),
		Cpus: allotv1.Enforcement_ENFORCEMENT_ENFORCED, Memory: allotv1.Enforcement_ENFORCEMENT_ENFORCED, Gpu: allotv1.Enforcement_ENFORCEMENT_WATCHED,
	}
	for message, err := stream.Receive(); err == nil; message, err = stream.Receive() {
		for _, order := range message.GetOrders() {
			_ = stream.Send(&wire.WorkerMessage{Output: []*wire.Output{{Attempt: order.GetAttempt(), Data: output}}, Uses: []*wire.UseSoFar{{Attempt: order.GetAttempt(), Use: use}}})
		}
	}
}
