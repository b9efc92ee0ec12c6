package view

import (
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/protocol/report"
)

// These bound the characters of one parameter's value, and of all of a task's, where they stand beside
// other things.
const (
	maxBriefValue  = 48
	maxBriefParams = 120
)

// Params returns a task's parameters in full, as lr=0.1 model='big one'.
func Params(params []*allotv1.Param) string {
	return strings.Join(Map(params, func(p *allotv1.Param) string { return pair(p.GetName(), p.GetValue()) }), " ")
}

// BriefParams is Params cut to fit on a line with other things.
func BriefParams(params []*allotv1.Param) string {
	pairs := Map(params, func(p *allotv1.Param) string { return pair(p.GetName(), cutMiddle(p.GetValue(), maxBriefValue)) })
	return cutMiddle(strings.Join(pairs, " "), maxBriefParams)
}

// WithParams adds to a task's name its parameters, if it has any: "task 17.3 (lr=0.1)".
func WithParams(name string, params []*allotv1.Param) string {
	if len(params) == 0 {
		return name
	}
	return name + " (" + BriefParams(params) + ")"
}

func pair(name, value string) string { return report.Text(name + "=" + shellWord(value)) }

// cutMiddle is Shorten for paths and command lines, which differ most at their ends.
func cutMiddle(text string, most int) string {
	const mark = "..."
	if len(text) <= most {
		return text
	}
	runes := []rune(text)
	if len(runes) <= most {
		return text
	}
	head := (most - len(mark)) / 3
	return string(runes[:head]) + mark + string(runes[len(runes)-(most-len(mark)-head):])
}
