package jobfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/allot/allot/internal/base/suggest"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

// splitValues splits the text that --matrix gives an axis into its values, at the commas that are
// outside brackets and quotes. Quotes around a whole value are taken off, and an empty value must be
// written in quotes.
func splitValues(text string) (values []string, err error) {
	for more := true; more; {
		length, err := valueLength(text)
		if err != nil {
			return nil, err
		}
		if value := strings.TrimSpace(text[:length]); value != "" {
			values = append(values, unquote(value))
		} else if length < len(text) {
			return nil, errors.New(`a comma has no value before it: take it out, or write an empty value in quotes, as in 'flag="",--amp'`)
		}
		text, more = strings.CutPrefix(text[length:], ",")
	}
	return values, nil
}

// valueLength returns the length of text's first value. Any bracket closes any other,
// as in [0,1), and a quote within a word is only an apostrophe.
func valueLength(text string) (int, error) {
	var open []rune // brackets, and perhaps a quote at the end
	escaped := false
	for i, r := range text {
		var inner rune
		if len(open) > 0 {
			inner = open[len(open)-1]
		}
		switch {
		case escaped:
			escaped = false
		case isQuote(inner):
			escaped = r == '\\' && inner == '"'
			if r == inner {
				open = open[:len(open)-1]
			}
		case strings.ContainsRune("([{", r), isQuote(r) && !endsInWord(text[:i]):
			open = append(open, r)
		case strings.ContainsRune(")]}", r) && len(open) > 0:
			open = open[:len(open)-1]
		case r == ',' && len(open) == 0:
			return i, nil
		}
	}
	if len(open) > 0 && strings.Contains(text, ",") {
		return 0, fmt.Errorf("a %c is never closed, so it is not clear where a value ends: close it, or put that value in other quotes", open[0])
	}
	return len(text), nil
}

func isQuote(r rune) bool { return r == '"' || r == '\'' }

func endsInWord(text string) bool {
	last, _ := utf8.DecodeLastRuneInString(text)
	return unicode.IsLetter(last) || unicode.IsDigit(last)
}

func unquote(value string) string {
	quote := value[0]
	if inner, closed := strings.CutSuffix(value[1:], value[:1]); isQuote(rune(quote)) && closed && strings.IndexByte(inner, quote) < 0 {
		return inner
	}
	return value
}

// applyMatrixFlag gives each axis of --matrix to the stages that already have it. A new axis goes to
// the stages that use its placeholder, or to a job's only stage. Unless other flags have given them,
// those stages lose their count of tasks, their array and their choice of only some tasks.
func (j *Draft) applyMatrixFlag(flag yamlkeys.Value, others yamlkeys.Fields) {
	for _, entry := range flag.Entries() {
		axis := readAxis(entry)
		takers := j.stagesThat(func(s *StageDraft) bool { return s.axisIndex(axis.Name) >= 0 })
		if len(takers) == 0 {
			takers = j.stagesThat(func(s *StageDraft) bool { return len(j.StageDrafts) == 1 || s.Mentions(axis.Name) })
		}
		if len(takers) == 0 && len(j.StageDrafts) > 0 {
			flag.Failf("no stage has the axis %s, or uses {%[1]s}%s", axis.Name, suggest.Hint(axis.Name, j.axisNames()))
		}
		for _, s := range takers {
			if !others.Has("only") {
				s.Sweep.Only = job.Array{}
			}
			if !slices.ContainsFunc(sweepKeys, others.Has) {
				s.Sweep.Count, s.Sweep.Array = 0, job.Array{}
			}
			s.Sweep.Matrix = slices.Clone(s.Sweep.Matrix)
			if i := s.axisIndex(axis.Name); i >= 0 {
				s.Sweep.Matrix[i] = axis
			} else {
				s.Sweep.Matrix = append(s.Sweep.Matrix, axis)
			}
			s.Given = append(s.Given, flag)
		}
	}
}

func (s *StageDraft) axisIndex(name string) int {
	return slices.IndexFunc(s.Sweep.Matrix, func(axis job.Axis) bool { return axis.Name == name })
}

func (j *Draft) stagesThat(match func(*StageDraft) bool) (stages []*StageDraft) {
	for i := range j.StageDrafts {
		if match(&j.StageDrafts[i]) {
			stages = append(stages, &j.StageDrafts[i])
		}
	}
	return stages
}

func (j *Draft) axisNames() (names []string) {
	for _, s := range j.StageDrafts {
		names = append(names, yamlkeys.Each(s.Sweep.Matrix, func(axis job.Axis) string { return axis.Name })...)
	}
	return names
}
