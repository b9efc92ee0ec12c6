//go:build integration

package dashboard

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/allot/allot/e2e/harness"
)

// busyFile takes the limit of the queue teaching, the state of vision, and the address of a Mesos master.
const busyFile = `
lease: 1h
queues:
  - {name: research, capacity: 3w, queues: [{name: vision, capacity: 1w, state: %[2]s}, {name: speech, capacity: 1w, default_partition: fast}]}
  - {name: teaching, capacity: 1w, limit: "[gpu=%[1]d]"}
pools:
  - name: overflow
    max_workers: 2
    run_as: worker
    submitters: ["*"]
    server_url: "https://%[3]s" # no worker ever starts
    worker: {cpus: 2, memory: 1Gi}
    mesos: {master: "http://%[3]s", user: nobody}
`

const masterRefusal = "the role allot-overflow-batch-workers is not in this master's list of roles"

// busyCluster is a cluster of many users, at which the first of them looks.
type busyCluster struct {
	*browser
	server *harness.TLSServer
	master string
	own    *harness.Process // the worker of the node that refuses that user
}

// Each step leaves the cluster as the next needs it. They share one browser, which takes long to start.
func TestDashboardOnABusyCluster(t *testing.T) {
	master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, masterRefusal, http.StatusForbidden) }))
	s := harness.New(t)
	t.Cleanup(master.Close)
	l := s.StartTLSServer(fmt.Sprintf(busyFile, 8, "running", master.Listener.Addr()))
	joinStandIn(l, "a100-1", "A100")
	joinStandIn(l, "h100-1", "H100")
	c := &busyCluster{server: l, master: master.Listener.Addr().String()}
	c.own = l.StartWorker("own", "--declare", "gpu=1", "--declare", "cpus=2", "--allow-users", "nobody", "--label", "Rack=R7", "--partition", "fast")
	var users []*harness.Sandbox
	for i := range 14 {
		users = append(users, l.WithToken(l.NewToken("--user", fmt.Sprint("u", i+1))))
		queue, model := "teaching", "A100"
		if i >= 4 {
			queue, model = "vision", "H100"
		}
		users[i].Allot("run", "-d", "--cwd", "/srv", "--queue", queue, "--gpu-model", model, "--gpu", []string{"0.9", "0.5"}[min(i/4, 1)], "--name", fmt.Sprint("Étude-", string(rune('a'+i))), "train")
	}
	l.Allot("run", "-d", "--queue", "speech", "--name", "by-default", "sleep", "600")
	l.Allot("run", "-d", "--queue", "teaching", "--partition", "fast", "--name", "pinned", "sleep", "600")
	c.browser = newBrowser(l.Sandbox, chromedp.IgnoreCertErrors)
	c.open(users[0].Allot("dashboard"))

	c.namesEachHolder()
	c.saysWhoseANodeIs()
	c.searchesNodes()
	c.searchesJobs()
	c.keepsToAPartition()
	c.showsQueuesAndPoolsInFull()
	c.keepsThePlace()
	c.saysThatAWorkerIsGone()
	c.turnsBackFromAnEmptiedPage()
}

func (c *busyCluster) namesEachHolder() {
	// This has each user whose bar does not name them or lacks their colour in the legend, and then the number of users' colours there.
	const check = `(() => {
		const colour = e => getComputedStyle(e).backgroundColor, entries = [...document.querySelectorAll(".legend li:has(.user, .others)")];
		const legend = new Map(entries.map(e => [e.childNodes[1].data, colour(e.firstChild)]));
		const wrong = [...document.querySelectorAll(".device a")].filter(a => {
			const user = a.querySelector(".label b").textContent;
			return !a.title.includes("of " + user + ":") || colour(a) !== (legend.get(user) ?? legend.get("other users")) });
		return [...wrong.map(a => a.title), new Set(legend.values()).size] })()`
	const colours = `[...document.querySelectorAll(".device a")].map(a => a.className)`
	c.atEachWidth(func() {
		c.holds(`document.querySelectorAll(".device a").length`, "14")
		c.holds(check, "13")
		c.displays("[aria-label=h100-1] .label b", "u14")
		c.displays(".caption span", "0.1 free")
		c.displays(".caption span", "u1 0.9")
		c.do(chromedp.KeyEvent("\t"))
		c.eval("%s.focus()", withText(".device a", "Étude-a"))
		c.displays(":focus .unseen", "Étude-a (job 1, main task 0) of u1: 0.9")
	})
	c.picture("busy")

	// A page that meets the users in another order gives them the same colours.
	before := c.eval(colours)
	c.visit("#/?search=h100")
	c.do(chromedp.Reload())
	c.holdsTexts("h3", "h100-1")
	c.visit("#/")
	c.holds(colours, before)
}

func (c *busyCluster) saysWhoseANodeIs() {
	c.server.Allot("book", "--for", "1h", "--gpu", "2", "--gpu-model", "A100", "--users", "u2", "--force")
	c.atEachWidth(func() {
		c.displays("[aria-label=own] .remarks li", "nobody")
		c.displays("[aria-label=own] .kept .label", "kept for")
		c.shows("[aria-label=a100-1] .kept", "kept for u2 (booking 1)")
		c.holds(`document.querySelector("[aria-label=own] .free")`, "null")
		c.displays(".legend li", "kept for others")
	})
	c.server.Allot("unbook", "1")
}

func (c *busyCluster) searchesNodes() {
	c.atEachWidth(func() {
		for _, search := range [][2]string{{"4 FREE", "a100-1"}, {"free", "a100-1,h100-1"}, {"rack=r7", "own"}, {"étude-F h100", "h100-1"}, {"PINNED", "own"}, {"job 2", "a100-1"}, {"u2 h100", ""}} {
			c.search(search[0])
			c.holdsTexts("h3", search[1])
		}
	})
}

func (c *busyCluster) searchesJobs() {
	c.visit("#/jobs")
	c.atEachWidth(func() {
		for _, search := range [][2]string{{"#1", "1"}, {"1", "1,14,13,12,11,10"}, {"Speech", "15"}, {"research.VISION u6", "6"}, {"ÉTUDE-C", "3"}, {"root.teaching u4", "4"}} {
			c.search(search[0])
			c.holdsTexts("td .id", search[1])
		}
	})
	c.visit("#/jobs?queue=Research.Speech")
	c.holdsTexts("td .id", "15")
}

func (c *busyCluster) keepsToAPartition() {
	c.atEachWidth(func() {
		for _, link := range [][3]string{{"Partition fast", "root", "16,15"}, {"Default partition", "teaching", "4,3,2,1"}, {"Partition fast", "teaching", "16"}} {
			c.visit("#/queues")
			c.press(fmt.Sprintf("[aria-label=%q] .branch a", link[0]), link[1])
			c.holdsTexts("td .id", link[2])
		}
		c.press("button", "Partition fast")
		c.holdsTexts("td .id", "16,4,3,2,1")
	})
}

func (c *busyCluster) showsQueuesAndPoolsInFull() {
	c.Write("server.yaml", fmt.Sprintf(busyFile, 2, "stopped", c.master))
	c.server.Allot("reload")
	const teaching = "[aria-label='Default partition'] tr:has([aria-label='root.teaching']) "
	c.atEachWidth(func() {
		c.visit("#/")
		c.displays("[aria-label=Pools] .prose", masterRefusal)
		c.displays("[aria-label=Pools] .aside", "Its engine cannot be reached, refuses")
		c.visit("#/queues")
		c.displays(teaching+".aside", "over its limit by 1.6")
		c.displays(teaching+"[data-label=Limit] span", "2")
		c.displays(teaching+"[data-label=Borrowed] span", "")
		c.holds(fmt.Sprintf(`(e => [(16 * e.offsetWidth / e.parentNode.offsetWidth).toFixed(1), (r => document.elementFromPoint(r.right - 3, r.top + 3) === e)(e.getBoundingClientRect())])(document.querySelector(%q))`,
			teaching+".excess"), "1.6,true")
		c.displays("tr:has([aria-label='root.research.vision']) .aside", "stopped takes no new jobs")
	})
	c.picture("excess")
}

func (c *busyCluster) keepsThePlace() {
	for _, width := range []int64{320, 1280} {
		c.do(chromedp.EmulateViewport(width, 400))
		for _, from := range []struct{ route, link, back, card string }{
			{"#/jobs?search=%C3%A9tude", "td a", "← Jobs", ""},
			{"#/?search=100", ".device a", "← Cluster", "Pools"},
		} {
			c.visit(from.route)
			if from.card != "" { // it is loaded apart, and would push the links down once their place has been noted
				c.shows(".card h2", from.card)
			}
			for _, back := range []func(){func() { c.press("a", from.back) }, func() { c.eval("history.back()") }} {
				c.displays(from.link+" bdi", "Étude-b")
				place := c.eval("[location.hash, scrollY]")
				if strings.HasSuffix(place, ",0") {
					c.Fatalf("the page has not scrolled: %s", place)
				}
				c.eval("%s.click()", withText(from.link, "Étude-b"))
				c.shows("h1", "#2")
				c.holds("scrollY", "0")
				back()
				c.holds("[location.hash, scrollY]", place)
			}
		}
	}
}

func (c *busyCluster) saysThatAWorkerIsGone() {
	c.server.Allot("node", "drain", "own", "--reason", "new fans", "--no-wait")
	c.visit("#/?troubled=1")
	c.holdsTexts(".node .pill", "draining")
	c.own.Crash()
	c.atEachWidth(func() {
		c.displays(".node .pill", "worker gone")
		c.displays(".remarks li", "Node draining: new fans. It takes no new work")
		c.displays(".remarks li", "Its worker is gone. Its tasks may still run")
	})
	c.picture("gone")
}

func (c *busyCluster) turnsBackFromAnEmptiedPage() {
	for i := range 24 {
		name := fmt.Sprint("spare-", i+1)
		joinStandIn(c.server, name, "A100")
		c.server.Allot("node", "drain", name)
	}
	c.atEachWidth(func() {
		c.server.Allot("node", "drain", "spare-24")
		c.visit("#/?troubled=1")
		c.shows(".pager", "1–24 of 25")
		c.press("button", "Next")
		c.holdsTexts("h3", "spare-24")
		c.server.Allot("node", "resume", "spare-24")
		c.holds(`document.querySelectorAll("h3").length`, "24")
	})
}
