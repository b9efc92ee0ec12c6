package manual

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/allot/allot/e2e/harness"
)

// A block is a fenced block of a page.
type block struct {
	line     int // of its opening fence
	language string
	text     string
	marks    map[string]string // the argument of each mark that stands above it
}

func (b block) has(mark string) bool {
	_, ok := b.marks[mark]
	return ok
}

var markLine = regexp.MustCompile(`^<!-- test: (\S+) ?(.*) -->$`)

// readPage returns a page's fenced blocks, and the text outside them.
func readPage(t *testing.T, name string) (blocks []block, prose string) {
	t.Helper()
	data, err := os.ReadFile(harness.InProject(name))
	if err != nil {
		t.Fatal(err)
	}
	var outside strings.Builder
	next := block{marks: map[string]string{}}
	for i, line := range strings.Split(string(data), "\n") {
		language, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		mark := markLine.FindStringSubmatch(line)
		switch inside := next.line > 0; {
		case isFence && inside:
			blocks = append(blocks, next)
			next = block{marks: map[string]string{}}
		case isFence:
			next.line, next.language = i+1, language
		case inside:
			next.text += line + "\n"
		case mark != nil:
			next.marks[mark[1]] = mark[2]
		default:
			outside.WriteString(line + "\n")
		}
	}
	if next.line > 0 {
		t.Fatalf("%s:%d: the block is never closed", name, next.line)
	}
	return blocks, outside.String()
}

// A step is one command of a console block, with the output that the page shows for it.
type step struct {
	command string
	shown   []string
}

// steps splits a console block at its prompts. A command goes on after a backslash.
func (b block) steps() (steps []step) {
	for line := range strings.SplitSeq(strings.TrimSuffix(b.text, "\n"), "\n") {
		command, isCommand := strings.CutPrefix(line, "$ ")
		if isCommand || len(steps) == 0 {
			steps = append(steps, step{command: command})
			continue
		}
		last := &steps[len(steps)-1]
		if strings.HasSuffix(last.command, `\`) {
			last.command += "\n" + line
		} else {
			last.shown = append(last.shown, line)
		}
	}
	return steps
}
