//go:build integration

package dashboard

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/allot/allot/e2e/harness"
)

// The steps share one browser, which takes long to start.
func TestDashboardOnAWorkstation(t *testing.T) {
	s := harness.New(t)
	s.Allot("up", "--declare", "cpus=8")
	b := newBrowser(s)
	link := s.Allot("dashboard")
	b.open(link)
	b.shows("h1", "Cluster")

	b.keepsBarsAndErrorsInSight()
	b.drawsWhatATerminalWould()
	b.followsTheFilterOfAttempts()
	b.saysWhoCancels()
	b.saysThatALinkIsSpent(link)
	b.signsOutAndInAgain()
	b.signsInThoughTheAnswerIsLost()
}

// start submits a job, and opens its page.
func (b *browser) start(args ...string) (id string) {
	b.Helper()
	id = strings.TrimSpace(b.Allot(append([]string{"run", "-d"}, args...)...))
	b.visit("#/jobs/" + id)
	b.shows("h1", "#"+id)
	return id
}

func (b *browser) keepsBarsAndErrorsInSight() {
	const bars = `[...log.querySelectorAll(".stderr")].map(e => e.textContent.replace(/:.*\| (\d+\/\d+).*/, " $1"))`
	b.start("/usr/bin/python3", harness.InProject("e2e/dashboard/testdata/bars.py"))
	b.atEachWidth(func() {
		b.shows("#log", "epoch 1 step 40")
		b.holds(bars+`.filter(text => text.trim())`, "epochs 1/3,steps 40/50")
		b.displays("#log > :nth-last-child(2)", "epochs")
		b.displays("#log > :last-child", "steps")
	})
	b.picture("bars")
	b.Release()
	b.atEachWidth(func() {
		b.do(chromedp.Reload())
		b.displays("#log > :last-child", "RuntimeError: the loss is not a number")
		b.holds(`/step 40\s*epochs: .* 1\/3 .*\s*Traceback/.test(log.innerText)`, "true")
	})
}

func (b *browser) drawsWhatATerminalWould() {
	// Each piece is on stderr if it starts with 2.
	for pieces, want := range map[string]string{
		`"2\r10%", "1a\n", "2\r50%", "1b\n", "2 Error\n"`:     "a,b,50% Error",
		`"210%\r", "1a\n", "250%\r", "1b\n", "2Error\n"`:      "a,b,50%,Error",
		`"2top\n\rlow\x1b", "1a\n", "2[A\rTOP"`:               "a,TOP,low",
		`"1x\ny\nz\n\x1b[2F\x1b[Jw\n"`:                        "x,w",
		`"1\x1b[999999999Aab\bc\x1b[999999999B\x1b(B\x1b[1m"`: "ac",
		`"2top\n\rlow\x1b[A\r   \r\n\r   \r\x1b[Anote\n"`:     "note",
		`"1gone\x1b[2K\rkept\x1b[K\r\n"`:                      "kept",
	} {
		b.holds(fmt.Sprintf(`import("./assets/lib/transcript.js").then(({Transcript}) => {
			const t = new Transcript();
			for (const piece of [%s]) t.add({offset: String(t.offset), stderr: piece[0] === "2", data: btoa(piece.slice(1))});
			return t.lines.map(line => line.text) })`, pieces), want)
	}
}

func (b *browser) followsTheFilterOfAttempts() {
	// Task 3 always fails, and task 5 fails once.
	id := b.start("--tasks", "14", "--retries", "1", "sh", "-c", `echo "task $ALLOT_TASK try $ALLOT_ATTEMPT"; [ $ALLOT_TASK != 3 ] && [ $ALLOT_TASK.$ALLOT_ATTEMPT != 5.1 ]`)
	b.shows(".heading .pill", "failed")
	b.atEachWidth(func() {
		b.eval("%s.click()", withText(".choice label", "All"))
		b.shows(".attempt button", id+".13")
		b.eval("(scrollTo(0, 0), %s.click())", withText(".attempt button", id+".13"))
		b.holds(fmt.Sprintf("%s(%s)", inSight, withText("#log div", "task 13 try 1")), "true")

		b.eval("%s.click()", withText(".choice label", "Failed"))
		b.shows("#log", "task 3 try 2")
		b.holdsTexts(".attempt:has(.tag.good) button", id+".5")
		b.displays(".attempt .tag", "succeeded later")
		b.eval("%s.click()", withText(".choice label", "Running"))
		b.holds(`[document.querySelector(".attempt, #log")]`, "")
		b.eval("%s.click()", withText(".choice label", "Failed"))
		b.shows("#log", "task 3")
	})
	b.picture("failed")

	b.visit("#/jobs/" + id + "?outcome=failed&before=1")
	b.holds(`document.querySelectorAll(".attempt").length`, "3")
}

func (b *browser) saysWhoCancels() {
	id := b.start("--tasks", "2", "--grace", "1h", "sh", "-c", `trap "" TERM; touch deaf$ALLOT_TASK; exec sleep 600`)
	b.Await("both tasks to ignore SIGTERM", func() bool { return b.Program("cat", "deaf0", "deaf1").Run() == nil })
	user := b.eval(`document.querySelector(".caller span").firstChild.data`)
	b.Allot("cancel", id+".1")
	b.atEachWidth(func() {
		b.holdsTexts(".heading .pill, .attempt .pill", "running,cancelling,running")
		b.displays(".attempt .aside", "task 1 was cancelled by "+user)
	})
	b.press("button", "Cancel job")
	b.press("button", "Yes, cancel it")
	b.atEachWidth(func() {
		b.displays(".heading .pill", "cancelling")
		b.displays("main > .notice", "cancelled by "+user)
	})
	b.picture("cancelling")
	b.Allot("cancel", "--force", id)
	b.holdsTexts(".heading .pill", "cancelled")
}

func (b *browser) saysThatALinkIsSpent(link string) {
	b.atEachWidth(func() {
		b.open(link)
		b.displays("#top [role=alert]", "That link has been used up or has expired. You are still signed in as")
		b.shows("h1", "Cluster")
	})
	b.picture("spent")
	b.press("button", "Dismiss")
	b.holdsTexts("#top [role=alert]", "")
}

func (b *browser) signsOutAndInAgain() {
	origin := b.eval("location.origin")
	b.atEachWidth(func() {
		secret := b.eval(session)
		b.Crash(b.Daemon())
		b.shows("#outage", "out of reach")
		b.press("button", "Sign out")
		b.displays("main p", "You have signed out.")
		b.holds(fmt.Sprintf("[%s, outage.textContent]", session), ",")
		b.Allot("up", "--declare", "cpus=8")
		b.holds(fmt.Sprintf(`fetch("allot.v1.AllotService/GetServer", {method: "POST", body: "{}",
			headers: {"Content-Type": "application/json", Authorization: "Session %s"}}).then(r => r.status)`, secret), "401")

		// The link is opened in a new page, and then pasted into one that is open.
		const address = "#/jobs/2?outcome=failed"
		b.open(origin + "/" + address)
		b.shows("h1", "Sign in")
		b.open(b.Allot("dashboard"))
		b.shows("h1", "#2")
		b.holds("location.hash", address)
		b.press("button", "Sign out")
		b.eval("location.href = %q", strings.TrimSpace(b.Allot("dashboard")))
		b.shows("h1", "#2")
		b.holds("location.hash", address)
	})
}

func (b *browser) signsInThoughTheAnswerIsLost() {
	b.press("button", "Sign out")
	b.eval(`(send => window.fetch = async (address, options) => {
		const response = await send(address, options);
		if (address.endsWith("SignIn") && response.ok) { window.lost = true; throw new TypeError("lost") }
		return response })(fetch)`)
	b.eval("location.href = %q", strings.TrimSpace(b.Allot("dashboard")))
	b.shows("h1", "#2")
	b.holds(`[window.lost, document.querySelector("#top [role=alert]")]`, "true,")
}
