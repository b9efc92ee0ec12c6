package listing

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/model/job"
)

// Selector is a job's id as it is typed. An array's own number stands for all its elements.
type Selector struct {
	Text    string
	Number  int64
	Indices []job.Range // of the elements that it names, if it does
	Step    string      // a number, batch or nothing
}

// ParseSelectors reads ids such as 7, 7_2, 7_[1-3,5] and 7.batch, with commas or spaces between them.
func ParseSelectors(lists ...string) (selectors []Selector, err error) {
	bracketed := false
	for text := range strings.FieldsFuncSeq(strings.Join(lists, " "), func(r rune) bool {
		bracketed = r == '[' || bracketed && r != ']'
		return !bracketed && strings.ContainsRune(", \t\r\n", r)
	}) {
		s, ok := parseSelector(text)
		if !ok {
			return nil, fmt.Errorf("%q is not a job's id, such as 7, 7_2 or 7_[1-3]", text)
		}
		selectors = append(selectors, s)
	}
	return selectors, nil
}

func parseSelector(text string) (s Selector, ok bool) {
	id, step, _ := strings.Cut(text, ".")
	number, indices, hasIndices := strings.Cut(strings.TrimSuffix(id, "_*"), "_")
	s = Selector{Text: text, Step: step}
	var err error
	s.Number, err = strconv.ParseInt(number, 10, 64)
	if err == nil && hasIndices {
		var array job.Array
		array, err = job.ParseArray(strings.Trim(indices, "[]"))
		s.Indices = array.Ranges
	}
	return s, err == nil && s.Number > 0
}

// names reports whether s names an element of the job with this id. index is nil outside an array.
func (s Selector) names(id int64, element int, index *int) bool {
	if len(s.Indices) == 0 {
		return s.Number == id || s.Number == id+int64(element)
	}
	return s.Number == id && index != nil && slices.ContainsFunc(s.Indices, func(r job.Range) bool {
		return r.First <= *index && *index <= r.Last && (*index-r.First)%r.Step == 0
	})
}

// Names reports whether s names r, or the first element of a group.
func (s Selector) Names(r *Record) bool {
	if !r.InArray() {
		return s.Number == r.Number() && len(s.Indices) == 0
	}
	element := int(r.Number() - r.Job.GetId())
	return s.names(r.Job.GetId(), element, &r.Indices[0].First)
}
