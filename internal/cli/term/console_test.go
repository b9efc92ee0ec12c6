package term

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/model/job"
)

func TestStatusLineGivesWayToOutput(t *testing.T) {
	var screen strings.Builder
	c := &Console{Writers: [2]io.Writer{&screen, &screen}, Shared: true}
	step := func(what, want string) {
		t.Helper()
		if err := c.Flush(); err != nil {
			t.Fatal(err)
		}
		if got := strings.ReplaceAll(screen.String(), eraseLine, "|"); got != want {
			t.Errorf("%s: got %q, want %q", what, got, want)
		}
		screen.Reset()
	}
	c.SetStatus("bar")
	step("a status", "|bar")
	c.Write(Stdout, []byte("a\n"))
	c.Write(Stderr, []byte("b\n"))
	c.Write(Stdout, []byte("c\n"))
	step("lines on both streams", "|a\nb\nc\n|bar")
	c.Write(Stdout, []byte("50%\r"))
	c.SetStatus("new bar")
	step("an unfinished line", "|50%\r")
	c.Note("hello \x1b")
	step("a note", "\nallot: hello \\x1b\n|new bar")
	c.SetStatus("")
	step("no status", "|")
}

func TestProgressBar(t *testing.T) {
	counts := job.Counts{Waiting: 2, Running: 2, Succeeded: 3, Failed: 1}
	const want = "[============            ] 4/8 done, 2 running, 1 failed, 1m1s"
	for _, width := range []int{len(want) + 1, 30} {
		if got := ProgressBar(counts, 61500*time.Millisecond, width); got != want[:min(width, len(want))] {
			t.Errorf("at width %d: %q", width, got)
		}
	}
}
