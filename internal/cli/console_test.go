package cli

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/model/job"
)

func TestStatusLineGivesWayToOutput(t *testing.T) {
	var screen strings.Builder
	c := &console{writers: [2]io.Writer{&screen, &screen}, shared: true}
	step := func(what, want string) {
		t.Helper()
		if err := c.flush(); err != nil {
			t.Fatal(err)
		}
		if got := strings.ReplaceAll(screen.String(), eraseLine, "|"); got != want {
			t.Errorf("%s: got %q, want %q", what, got, want)
		}
		screen.Reset()
	}
	c.setStatus("bar")
	step("a status", "|bar")
	c.write(stdout, []byte("a\n"))
	c.write(stderr, []byte("b\n"))
	c.write(stdout, []byte("c\n"))
	step("lines on both streams", "|a\nb\nc\n|bar")
	c.write(stdout, []byte("50%\r"))
	c.setStatus("new bar")
	step("an unfinished line", "|50%\r")
	c.note("hello \x1b")
	step("a note", "\nallot: hello \\x1b\n|new bar")
	c.setStatus("")
	step("no status", "|")
}

func TestProgressBar(t *testing.T) {
	counts := job.Counts{Waiting: 2, Running: 2, Succeeded: 3, Failed: 1}
	const want = "[============            ] 4/8 done, 2 running, 1 failed, 1m1s"
	for _, width := range []int{len(want) + 1, 30} {
		if got := progressBar(counts, 61500*time.Millisecond, width); got != want[:min(width, len(want))] {
			t.Errorf("at width %d: %q", width, got)
		}
	}
}
