//go:build integration

package dashboard

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/allot/allot/e2e/harness"
)

const (
	markup = `<script>window.ran=1</script><img src=x onerror=window.ran=1>`
	// session is the secret that a page holds.
	session = `localStorage.getItem("allot.session")`
)

// The cluster has one GPU, which job 1 has while job 2 waits for it. Each step leaves it as the next needs it. They share
// one browser, which takes long to start.
func TestDashboardOnOneGPU(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "gpu=1", "--declare", "cpus=4")
	s.Allot("run", "-d", "--gpu", "1", "--name", markup, "--env", "KEY=hush-hush", "sh", "-c", "exec sleep 600", markup, "caf\xe9")
	s.Allot("run", "-d", "--gpu", "0.5", "--memory", "1Gi", "--name", "train", "sh", "-c",
		`seq 100; echo "$0"; printf '\033[31m10%%\r50%%\033[0m\r\n' >&2; printf 'caf\303'; until [ -e more ]; do sleep 0.05; done; printf '\251\n'; `+harness.UntilReleased+"; echo done", markup)
	link := s.Allot("dashboard")
	if !regexp.MustCompile(`^http://127\.0\.0\.1:\d+/#sign-in=\w+\n$`).MatchString(link) {
		t.Fatalf("printed %q", link)
	}
	b := newBrowser(s)
	b.open(link)
	b.shows(".device a", markup)
	b.holds("location.hash + document.cookie", "#/")
	b.eval("window.loadedOnce = true")

	b.findsAJobAndSaysWhyItWaits()
	b.cancelsAJobOnceThatIsConfirmed()
	b.followsALogThroughARestartOfTheServer()
	b.keepsTheSessionUntilSignOut(link)
	b.keepsOneSessionForAllTabs()
}

// wantTextOnly checks that the page has not been loaded again, and has shown the markup as text.
func (b *browser) wantTextOnly() {
	b.Helper()
	b.holds(`[window.loadedOnce, window.ran, document.querySelectorAll("main script, main img").length]`, "true,,0")
}

func (b *browser) findsAJobAndSaysWhyItWaits() {
	b.press("nav a", "Jobs")
	b.shows("td a", markup)
	b.eval(`dispatchEvent(new KeyboardEvent("keydown", {key: "/"}))`) // chromedp would type it even so
	b.do(chromedp.KeyEvent("TRA"))
	b.holds(`[...document.querySelectorAll("td a")].map(a => a.textContent) + " " + document.activeElement.value`, "2 train TRA")
	b.press("td a", "train")
	b.shows(".heading .pill", "waiting")
	b.shows(".notice", "Why it waits")
	b.shows(".notice", "insufficient")
	b.picture("waiting")
	b.wantTextOnly()
}

func (b *browser) cancelsAJobOnceThatIsConfirmed() {
	b.visit("#/jobs/1")
	b.shows("h1", markup)
	b.shows("td code", markup+"' 'caf\ufffd'")
	b.holds(`document.body.textContent.includes("hush")`, "false")
	b.press("button", "Cancel job")
	b.holds("document.activeElement.textContent", "Keep it")
	b.picture("cancel")
	b.do(chromedp.KeyEvent("\t\r"))
	b.shows(".heading .pill", "cancelled")
	b.holds("document.activeElement.id", "view")
	b.wantTextOnly()
	if state := b.Show("1").State; state != "cancelled" {
		b.Errorf("job 1 is %s", state)
	}
}

func (b *browser) followsALogThroughARestartOfTheServer() {
	s := b.Sandbox
	b.visit("#/jobs/2")
	b.shows(".heading .pill", "running")
	b.shows("#log .stdout", markup)
	b.holds(`document.querySelector("#log .stderr").textContent`, "50%")
	b.holds("log.scrollTop > 0 && log.scrollHeight - log.scrollTop - log.clientHeight < 2", "true")

	// The reader's place and selection outlast new output, and the server.
	b.eval("(log.focus(), log.scrollTop = 40, getSelection().selectAllChildren(log.querySelectorAll('.stdout')[6]))")
	s.Crash(s.Daemon())
	b.shows("#outage", "out of reach")
	s.Allot("up", "--declare", "gpu=1", "--declare", "cpus=4")
	s.Write("more", "")
	b.shows("#log", "café")
	s.Release()
	b.shows(".heading .pill", "succeeded")
	b.shows("#log", "done")
	b.shows(".use", "of 1 GiB")
	b.holds(`[log.scrollTop, getSelection().toString().trim(), document.activeElement.id, log.children.length, outage.textContent]`, "40,7,log,104,")
	b.wantTextOnly()
}

func (b *browser) keepsTheSessionUntilSignOut(link string) {
	b.visit("#/jobs/2")
	b.do(chromedp.Reload())
	b.shows("h1", "train")
	b.visit("#/jobs/9")
	b.shows("main", "There is no job 9.")
	b.press("button", "Sign out")
	b.shows("main", "You have signed out.")
	b.picture("signed-out")
	b.open(link)
	b.shows("main", "used up")
	if secret := strings.TrimSpace(link[strings.Index(link, "=")+1:]); strings.Contains(b.Read("home/allot.log"), secret) {
		b.Error("the link is in the server's log")
	}
}

func (b *browser) keepsOneSessionForAllTabs() {
	b.open(b.Allot("dashboard"))
	b.shows(".caller", "Sign out")
	b.visit("#/jobs/2")
	first, other := b.eval(session), &browser{Sandbox: b.Sandbox}
	other.ctx, _ = chromedp.NewContext(b.ctx)
	b.Check(chromedp.Do(other.ctx, chromedp.Navigate(strings.TrimSpace(b.Allot("dashboard")))))
	other.shows("h1", "Cluster")
	other.holds(fmt.Sprintf(`fetch("allot.v1.AllotService/GetServer", {method: "POST", body: "{}",
		headers: {"Content-Type": "application/json", Authorization: "Session %s"}}).then(r => r.status)`, first), "401")
	b.shows("h1", "train")
	other.press("button", "Sign out")
	b.shows("h1", "Sign in")
}

func TestDashboardWatchesAJobFromWaitingToDone(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.Allot("run", "-d", "--retries", "1", "sh", "-c", `echo "try $ALLOT_ATTEMPT"; [ $ALLOT_ATTEMPT = 2 ] || { `+harness.UntilReleased+"; exit 3; }")
	b := newBrowser(s)
	b.open(s.Allot("dashboard"))
	b.shows("main", "No nodes yet")
	b.visit("#/jobs/1")
	b.shows(".notice", "no-nodes")
	b.eval("window.loadedOnce = true")
	s.StartWorker("n")
	b.shows("#log", "try 1")
	s.Release()
	b.shows(".heading .pill", "succeeded")
	b.shows("#log", "try 2")
	b.shows("#announcer", "Job 1: succeeded")
	b.press(".attempt:last-child button", "1.0")
	b.shows(".attempt.chosen", "exit 3")
	b.shows("#log", "try 1")
	b.holds(`[window.loadedOnce, document.querySelector(".notice.warn")]`, "true,")

	s.Allot("run", "--output", "kept.txt", "echo", "hello")
	b.visit("#/jobs/002?attempt=x&before=-1&outcome=constructor")
	b.shows("#log", "its output goes to kept.txt")
}

func TestDashboardLetsARemoteUserOnlyLook(t *testing.T) {
	l := harness.New(t).StartTLSServer("")
	l.StartWorker("n")
	l.Allot("run", "-d", "sh", "-c", "echo private; "+harness.UntilReleased)
	token := l.NewToken("--user", "u1")
	remote := l.WithToken(token)
	b := newBrowser(l.Sandbox, chromedp.IgnoreCertErrors)
	looksOnly := func() {
		b.shows(".caller", "u1")
		b.visit("#/jobs/1")
		b.shows("main", "This output is private")
		b.holds(`/echo|Cancel job/.test(document.body.textContent)`, "false")
	}

	relay := remote.Start("dashboard", "--serve").Says("until Ctrl-C")
	b.open(relay.Stdout())
	looksOnly()
	b.holds(fmt.Sprintf(`fetch("allot.v1.AllotService/GetServer", %s).then(r => r.status)`, `{method: "POST", headers: {"Content-Type": "application/json"}, body: "{}"}`), "401")
	relay.Signal(syscall.SIGINT)
	relay.Exits(0)

	direct := remote.Start("dashboard").Exits(0).Says("--serve")
	if !strings.HasPrefix(direct.Stdout(), l.URL+"/#") {
		t.Fatalf("want a link to %s: %s", l.URL, direct)
	}
	b.open(direct.Stdout())
	looksOnly()
	l.Allot("token", "revoke", harness.TokenID(token))
	b.shows(".signed-out", "has been revoked")
}

func TestOtherSitesGetNothingFromTheDashboard(t *testing.T) {
	s := harness.New(t)
	s.StartServer()
	s.Allot("run", "-d", "true")
	b := newBrowser(s)
	b.open(s.Allot("dashboard"))
	b.shows("h1", "Cluster")
	origin := b.eval("location.origin")
	// Even with the secret, which no other site can read.
	cancel := fmt.Sprintf(`(origin, mode) => fetch(origin + "/allot.v1.AllotService/CancelJob", {mode, method: "POST", body: '{"job": 1}', credentials: "include",
		headers: {"Content-Type": "application/json", Authorization: "Session %s"}}).then(r => r.status, () => "blocked")`, b.eval(session))

	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "<html><iframe src=%q></iframe>", origin) }))
	defer other.Close()
	b.open(other.URL)
	b.holds(fmt.Sprintf("[%s, document.cookie]", session), ",")
	b.holds(fmt.Sprintf("(%s)(%q, 'cors')", cancel, origin), "blocked")
	b.eval("(%s)(%q, 'no-cors')", cancel, origin)
	tree, err := chromedp.Call(b.ctx, page.GetFrameTree, cdp.Empty{})
	b.Check(err)
	if framed := tree.FrameTree.ChildFrames[0].Frame; framed.UnreachableURL == "" {
		t.Errorf("another site framed %s", framed.URL)
	}
	b.open(strings.Replace(origin, "127.0.0.1", "rebound.test", 1))
	b.holds(fmt.Sprintf("(%s)('', 'cors')", cancel), "403")
	if state := s.Show("1").State; state != "waiting" {
		t.Fatalf("job 1 is %s", state)
	}
	b.open(origin)
	b.holds(fmt.Sprintf("(%s)('', 'cors')", cancel), "200")
}

func TestDashboardShowsAPool(t *testing.T) {
	s := harness.New(t)
	s.StartMesosPool("", "")
	s.Allot("run", "-d", "--partition", "lent", "--cpus", "0.1", "--tasks", "17", "sh", "-c", harness.UntilReleased)
	b := newBrowser(s)
	b.open(s.Allot("dashboard"))
	b.shows("[aria-label=Pools] tr", "1 / 4")
	b.shows(".node", "pool lent")
	b.picture("pools")
}

func TestDashboardFindsOneTaskAmongMany(t *testing.T) {
	s := harness.New(t)
	s.Start("run", "--tasks", "17", "sh", "-c", `echo "task $ALLOT_TASK"; [ $ALLOT_TASK != 3 ]`).Exits(1)
	b := newBrowser(s)
	b.open(s.Allot("dashboard"))
	const tasks = `[...document.querySelectorAll(".attempt button")].map(e => e.textContent)`
	b.visit("#/jobs/1")
	b.shows(".heading .pill", "failed")
	b.shows("#log", "task 3")
	b.press("button", "Older")
	b.holds(tasks, "1.1,1.0")
	b.do(chromedp.SendKeys(chromedp.CSS(".task-field input"), "1.7"))
	b.holds(tasks, "1.7")
	b.do(chromedp.KeyEvent("0"))
	b.shows("main", "Job 1 has no task 70.")
	b.visit("#/jobs/1?outcome=failed")
	b.holds(tasks, "1.3")
	b.shows("#log", "task 3")
}
