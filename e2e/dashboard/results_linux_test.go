//go:build integration

package dashboard

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/allot/allot/e2e/harness"
)

// trainScript ends with a loss of 0.1, plus a part for its rate, plus a thousandth of its task's number.
// Task 11 diverges.
const trainScript = `
case $1 in 0.0001) base=0.5;; 0.001) base=0.2;; 0.01) base=0.1;; *) base=0.4;; esac
awk "BEGIN { for (s = 1; s <= 20; s++) printf \"{\\\"loss\\\": %.4f, \\\"step\\\": %d}\n\", $base + $ALLOT_TASK / 1000 + 2 / s, 10 * s }" >> "$ALLOT_REPORT"
printf '{"time": %d, "%s": "%s"}\n' $((-ALLOT_TASK)) "$2" "$2" | grep script >> "$ALLOT_REPORT"
[ $ALLOT_TASK != 11 ] || { echo '{"loss": NaN}' >> "$ALLOT_REPORT"; echo diverged >&2; exit 3; }
echo "<script>localStorage.clear()</script>$ALLOT_TASK" > '<img src=x>.html'
[ $ALLOT_TASK != 6 ] || seq 200000 > weights
`

// choose picks an option of a menu.
func (b *browser) choose(menu, option string) {
	b.Helper()
	b.shows(fmt.Sprintf("select[aria-label=%s] option", menu), option)
	b.eval(`(e => { e.value = %q; e.dispatchEvent(new Event("change")) })(document.querySelector("select[aria-label=%s]"))`, option, menu)
}

// steer types keys in the plot that has a label.
func (b *browser) steer(label, keys string) {
	b.Helper()
	selector := fmt.Sprintf("[role=slider][aria-label=%q]", label)
	b.shows(selector, "")
	b.eval("document.querySelector(%q).focus()", selector)
	b.do(chromedp.KeyEvent(keys))
}

// downloads presses a button, and returns the name and the content of the file that the browser saves.
func (b *browser) downloads(selector, text string) (name, content string) {
	b.Helper()
	dir := b.TempDir()
	_, err := chromedp.Call(b.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, DownloadPath: dir})
	b.Check(err)
	b.press(selector, text)
	b.Await("a download", func() bool {
		saved, _ := os.ReadDir(dir)
		if len(saved) == 1 {
			name = saved[0].Name()
		}
		return len(saved) == 1 && !strings.HasSuffix(name, ".crdownload") && !strings.HasPrefix(name, ".")
	})
	data, err := os.ReadFile(dir + "/" + name)
	b.Check(err)
	return name, string(data)
}

func TestASweepsPageIsItsResults(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus=4")
	s.Check(os.Mkdir(s.Path("project"), 0o755))
	s.Write("project/train.sh", trainScript)
	run := s.Command("run", "--snapshot", "--name", "lr-sweep", "--matrix", "lr=0.0001,0.001,0.01,0.1", "--matrix", "opt=adam,=1+1,"+markup, "sh", "train.sh", "{lr}", "{opt}")
	run.Dir = s.Path("project")
	s.Launch(run).Exits(1)
	b := newBrowser(s)
	b.open(s.Allot("dashboard"))
	b.shows("h1", "Cluster")
	b.eval("window.loadedOnce = true")
	const tasks, curves, comparison = ".results td:first-child", "[aria-label=Curves]", "[aria-label='By parameter']"

	b.atEachWidth(func() {
		b.visit("#/jobs/1")
		b.holdsTexts(tasks, "1.0,1.1,1.2,1.3,1.4,1.5,1.6,1.7,1.8,1.9")
		b.press(".results th button", "loss")
		b.holdsTexts(tasks, "1.6,1.7,1.8,1.3,1.4,1.5,1.9,1.10,1.0,1.1")
		b.holds(`[...document.querySelector(".results tbody tr").cells].slice(1, 6).map(e => e.textContent)`, "0.01,adam,succeeded,0.206,200")
		b.displays(curves+" .readout p", "loss at step 200")
		b.steer("loss by step", kb.Home+kb.ArrowRight)
		b.holdsTexts(curves+" .readout p, "+curves+" li:first-child", "loss at step 20,lr=0.01 opt=adam1.106")
		b.displays(comparison+" dd", "0.206 at lr=0.01, task 1.6")
		b.steer("loss by lr", kb.Home)
		b.displays(comparison+" dd", "0.6 at lr=0.0001, task 1.0; the median there is 0.601")
		b.steer("loss by step", kb.End)

		b.press("[aria-label=Results] .pager button", "Next")
		b.holdsTexts(tasks, "1.2,1.11")
		b.shows(".results tr:last-child", "NaN")
		b.holds(`[...document.querySelectorAll(".results td button")].map(e => getComputedStyle(e, "::after").content.includes("✗"))`, "false,true")
		b.press(".results th button", "loss")
		b.holdsTexts(tasks, "1.2,1.1,1.0,1.10,1.9,1.5,1.4,1.3,1.8,1.7")
		b.press(".results th button", "Ran for") // and not the value that is named time
		b.holds(`location.hash`, "#/jobs/1?sort=own.time")

		b.eval(`document.querySelector("[aria-label=Results] [value=failed]").click()`)
		b.holdsTexts(tasks, "1.11")
		b.press(".results td button", "1.11")
		b.shows("#log", "diverged")
		b.press("button", "Go to its output")
		b.holds("document.activeElement.id", "log")
		b.shows("[aria-label=Files]", "No files")
	})

	b.visit("#/jobs/1?sort=values.loss")
	b.shows(curves+" li", markup)
	b.shows("[aria-label=Files]", "12 files")
	b.shows(comparison+" dd", "task 1.6")
	b.picture("sweep")
	b.choose("Parameter", "opt")
	b.shows(comparison+" .x-axis", markup)
	b.choose("Value", markup)
	b.shows(curves, "No curve")
	if name, got := b.downloads("button", "Download CSV"); name != "job-1-results.csv" || got != s.Allot("results", "1", "--sort", "loss", "--csv") || !strings.Contains(got, ",'=1+1,") {
		t.Errorf("%s is not what the command prints:\n%s", name, got)
	}
	b.press(".results td button", "1.6")
	b.holdsTexts(".files td:nth-child(2)", "<img src=x>.html,weights")
	b.atEachWidth(func() {
		b.displays(".files button", "weights")
		if name, got := b.downloads(".files button", ".html"); !strings.HasSuffix(name, ".html") || got != "<script>localStorage.clear()</script>6\n" {
			t.Errorf("downloaded %s: %q", name, got)
		}
		if name, got := b.downloads(".files button", "weights"); name != "1.6-weights" || len(got) != 1_288_895 || !slices.Equal(strings.Fields(got)[199_998:], []string{"199999", "200000"}) {
			t.Errorf("downloaded %d bytes as %s", len(got), name)
		}
	})
	b.holds(session+" !== null", "true")
	b.wantTextOnly()

	b.visit("#/jobs/1?sort=values.los&row=999&y=nothing&x=constructor")
	b.shows("[aria-label=Results]", `to sort by`)
	b.press("button", "Show all, unsorted")
	b.shows(".pager", "1–10 of 12")

	s.Allot("rerun", "1", "--failed", "--", "sh", "-c", `printf '{"loss": 0.01, "step": 200}\n' >> "$ALLOT_REPORT"`)
	b.visit("#/jobs/2?sort=values.loss")
	b.holdsTexts(tasks+", .footnote a", "2.11,1.6,1.7,1.8,1.3,1.4,1.5,1.9,1.10,1.0,job 1")
	b.holdsTexts(curves+" li:nth-child(-n+2) b", "0.01,0.206")
	b.holdsTexts(comparison+" dd", "0.01 at lr=0.1, task 2.11,0.602 at lr=0.0001, task 1.2")
	b.picture("rerun")
	if _, got := b.downloads("button", "Download CSV"); got != s.Allot("results", "2", "--sort", "loss", "--csv") {
		t.Errorf("the rerun's CSV is not what the command prints:\n%s", got)
	}
	b.press(".results td button", "1.6")
	b.holdsTexts("h1 .id, .files td:nth-child(2)", "#1,<img src=x>.html,weights")

	b.showsOddNamesAsTheyAre()
	b.plotsANumberRatherThanAText()
}

func (b *browser) plotsANumberRatherThanAText() {
	b.Allot("run", "--matrix", "lr=1,2", "sh", "-c", `"$ALLOT_BIN" report best=model.pt score={lr}`)
	for _, address := range []string{"#/jobs/4", "#/jobs/4?sort=values.best"} {
		b.visit(address)
		b.holdsTexts(".plots .readout p", "score at report 1,score by lr")
	}
	b.choose("Value", "best")
	b.shows("[aria-label=Curves]", "No curve")
}

func (b *browser) showsOddNamesAsTheyAre() {
	const reversed = "a\u202egnp.exe"
	long := strings.Repeat("é", 125) + ".svg"
	run := b.Command("run", "--snapshot", "--name", reversed, "--matrix", "constructor="+strings.Repeat("p", 300), "touch", " ", reversed, long)
	run.Dir = b.Path("project")
	b.Launch(run).Exits(0)
	b.visit("#/jobs/3")
	b.holdsTexts("h1 bdi, .files button", `a\u202egnp.exe," ",a\u202egnp.exe,`+long)
	b.holds(`document.querySelector(".results tbody tr").offsetHeight < 100`, "true")
	if name, _ := b.downloads(".files button", long); !strings.HasPrefix(name, "3.0-é") || !strings.HasSuffix(name, "é.svg") {
		b.Errorf("downloaded as %s", name)
	}
	b.picture("odd-names")
}

func TestAPipelineIsDrawnAndAnElasticGangShowsItsSize(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus=8")
	s.Write("job.yaml", `
name: pipeline
stages:
  - {name: report, after: [fit, prepare, baseline], when: always, command: ["true"]}
  - {name: prepare, tasks: 3, command: ["true"]}
  - {name: baseline, after: [prepare], command: ["false"]}
  - {name: fit, after: [prepare], gang: true, tasks: 4, min_tasks: 2, grace: 1ms, command: [sh, fit.sh]}
  - {name: clean-up-scratch, after: [fit], when: failure, command: ["true"]}
`)
	s.Write("fit.sh", `"$ALLOT_BIN" report loss=0.75; `+harness.UntilReleased+`; "$ALLOT_BIN" report loss=0.25; exec sleep 600`)
	s.Allot("run", "-d", "-f", "job.yaml")
	b := newBrowser(s)
	b.open(s.Allot("dashboard"))
	b.shows("h1", "Cluster")
	b.visit("#/jobs/1")
	const size = "[aria-label='Size of fit']"
	b.shows(size+" .readout", "4 members")
	s.Allot("update", "1", "--tasks", "2")
	b.shows(size+" .readout", "2 members")
	b.shows(size, "It runs with 2 to 4 members")
	b.choose("Stage", "fit")
	b.holdsTexts(".results td:first-child", "1.fit.0,1.fit.1,1.fit.2,1.fit.3")
	b.shows(".results tbody tr:first-child", "0.75")
	s.Release()
	b.shows(".results tbody tr:first-child", "0.25")
	b.picture("pipeline")
	if ranks := harness.Query[[]struct{ State string }](s, "results", "1", "--stage", "fit"); fmt.Sprint(ranks) != "[{running} {running} {absent} {absent}]" {
		t.Errorf("the ranks' results are %v", ranks)
	}

	b.atEachWidth(func() {
		b.holds(`[...document.querySelectorAll(".graph li")].map(li => [...li.querySelectorAll("b, .pill, .tag")].map(e => e.textContent).join(" ")).sort()`,
			"baseline failed,clean-up-scratch waiting on failure,fit running,prepare succeeded,report waiting always")
		// These are the stages at the ends of each edge. That from prepare to report has two parts, since it passes a layer.
		b.holds(`[...document.querySelectorAll(".edge")].map(edge => [0, edge.getTotalLength()].map(length => {
			const {x, y} = edge.getPointAtLength(length).matrixTransform(edge.getScreenCTM());
			return [...document.querySelectorAll(".graph li")].find(li => (r => x > r.left - 2 && x < r.right + 2 && y > r.top - 2 && y < r.bottom + 2)(li.getBoundingClientRect()))?.firstChild.textContent
		}).join(">")).sort()`, ">report,baseline>report,fit>clean-up-scratch,fit>report,prepare>,prepare>baseline,prepare>fit")
		b.displays(".graph b", "clean-up-scratch")
		b.steer("Members over time", kb.Home)
		b.displays(size+" .readout p", "4 members")
		b.steer("Members over time", kb.End)
		b.displays(size+" .readout p", "2 members")
	})
}
