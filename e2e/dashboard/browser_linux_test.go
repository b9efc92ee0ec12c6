//go:build integration

package dashboard

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/allot/allot/e2e/harness"
)

// picturesVariable names a folder in which the tests leave screenshots.
const picturesVariable = "ALLOT_TEST_PICTURES"

// browser is a headless Chromium with a profile of its own, which can reach only the loopback.
type browser struct {
	*harness.Sandbox
	ctx context.Context
}

// launching lets one browser start at a time, since each takes both cores of a small machine.
var launching sync.Mutex

func newBrowser(s *harness.Sandbox, options ...chromedp.ExecAllocatorOption) *browser {
	s.Helper()
	launching.Lock()
	defer launching.Unlock()
	ctx, stop := chromedp.NewExecAllocator(context.Background(), slices.Concat(chromedp.DefaultExecAllocatorOptions[:], options, []chromedp.ExecAllocatorOption{
		chromedp.ExecPath("chromium"), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WSURLReadTimeout(harness.Patience),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("host-resolver-rules", "MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	})...)
	b := &browser{Sandbox: s}
	b.ctx, _ = chromedp.NewContext(ctx)
	var reading sync.WaitGroup
	s.Cleanup(func() { stop(); reading.Wait() })
	s.Check(chromedp.Do(b.ctx, chromedp.EmulateViewport(1280, 800)))
	messages := chromedp.Console(b.ctx)
	reading.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.Type == chromedp.ConsoleException || strings.Contains(m.Text, "Content Security Policy") && !strings.Contains(m.Text, "frame-ancestors") {
				s.Errorf("the page logged: %s", m)
			}
		}
	})
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Patience)
	defer cancel()
	b.Check(chromedp.Do(ctx, steps...))
}

// eval returns the value of an expression as text, once it has one.
func (b *browser) eval(format string, args ...any) string {
	b.Helper()
	value, err := b.try(fmt.Sprintf(format, args...))
	b.Check(err)
	return value
}

func (b *browser) try(expression string) (string, error) {
	ctx, cancel := context.WithTimeout(b.ctx, harness.Patience)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[string]("(async () => String(await ("+expression+")))()", chromedp.EvalAwaitPromise))
}

// holds waits until an expression has the value want.
func (b *browser) holds(expression, want string) {
	b.Helper()
	var got string
	var err error
	if !harness.Await(func() bool { got, err = b.try(expression); return err == nil && got == want }) {
		b.Fatalf("%s is %q, %v; want %q. The page says:\n%.4000s", expression, got, err, want, b.eval("document.body.innerText"))
	}
}

// shows waits until an element that selector picks has text in it.
func (b *browser) shows(selector, text string) {
	b.Helper()
	b.holds(withText(selector, text)+" !== undefined", "true")
}

func withText(selector, text string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].find(e => e.textContent.includes(%q))", selector, text)
}

// press gives such an element the focus, and types Enter.
func (b *browser) press(selector, text string) {
	b.Helper()
	b.shows(selector, text)
	b.eval("%s.focus()", withText(selector, text))
	b.do(chromedp.KeyEvent("\r"))
}

// open goes to an address, as if it were pasted. The page's scripts come after it has loaded, so it waits until they have taken a link from there.
func (b *browser) open(address string) {
	b.Helper()
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(strings.TrimSpace(address)))
	b.holds(`location.hash.startsWith("#sign-in=")`, "false")
}

func (b *browser) visit(route string) { b.eval("location.hash = %q", route) }

// holdsTexts waits until the elements that selector picks have these texts, which commas separate.
func (b *browser) holdsTexts(selector, want string) {
	b.Helper()
	b.holds(fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => e.textContent)", selector), want)
}

// displays is like shows, but the text must be drawn in full, without hovering or scrolling sideways. It scrolls the page to the element.
func (b *browser) displays(selector, text string) {
	b.Helper()
	b.holds(fmt.Sprintf(`(e => { scrollBy(0, e.getBoundingClientRect().top - 100); return %s(e) })(%s)`, inSight, withText(selector, text)), "true")
}

// inSight is a function that tells whether both ends of an element's text are on the screen, and are neither clipped nor covered.
const inSight = `(e => { const range = new Range(); range.selectNodeContents(e); const lines = [...range.getClientRects()].filter(r => r.width > 2);
	return lines.length > 0 && [[lines[0].left + 1, lines[0]], [lines.at(-1).right - 1, lines.at(-1)]].every(([x, r]) => e.contains(document.elementFromPoint(x, r.top + r.height / 2))) })`

// search types text in place of what the view's search field has.
func (b *browser) search(text string) {
	b.Helper()
	b.shows("input[type=search]", "")
	b.eval(`(e => { e.focus(); e.select(); document.execCommand("insertText", false, %q) })(document.querySelector("input[type=search]"))`, text)
}

// atEachWidth runs steps on the smallest phone, and then on a desktop.
func (b *browser) atEachWidth(steps func()) {
	b.Helper()
	for _, width := range []int64{320, 1280} {
		b.do(chromedp.EmulateViewport(width, 800))
		b.Logf("at %d px", width)
		steps()
	}
}

// picture checks that the page and its records fit each width, and keeps screenshots if asked to. It leaves the desktop's width.
func (b *browser) picture(name string) {
	b.Helper()
	for _, width := range []int64{320, 390, 1024, 1280} {
		b.do(chromedp.EmulateViewport(width, 800))
		b.holds(`[document.documentElement, ...document.querySelectorAll(".records .scroller")].every(e => e.scrollWidth <= e.clientWidth)`, "true")
		dir := os.Getenv(picturesVariable)
		if dir == "" {
			continue
		}
		for _, scheme := range []string{"dark", "light"} {
			_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
			b.Check(err)
			png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			b.Check(err)
			b.Check(os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d-%s.png", name, width, scheme)), png, 0o644))
		}
	}
}
