package job

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
)

// Array is a set of task indices in Slurm's notation, such as 0-99:2%10.
type Array struct {
	Ranges     []Range
	MaxRunning int // zero for no limit
}

// Range holds every Step-th index from First to Last, inclusive.
type Range struct{ First, Last, Step int }

var rangePattern = lazy.Regexp(`^(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?$`)

// ParseArray reads indices and ranges separated by commas, such as 1,3,10-20:2,
// with an optional %N that limits how many run at once.
func ParseArray(text string) (Array, error) {
	var array Array
	list, limit, limited := strings.Cut(text, "%")
	if limited {
		n, err := strconv.Atoi(strings.TrimSpace(limit))
		if err != nil || n < 1 {
			return Array{}, fmt.Errorf("array %q: %% takes the number of tasks that may run at once, at least 1", text)
		}
		array.MaxRunning = n
	}
	for item := range strings.SplitSeq(list, ",") {
		parts := rangePattern().FindStringSubmatch(strings.TrimSpace(item))
		if parts == nil {
			return Array{}, fmt.Errorf("array: %q is not an index of up to 9 digits, or a range such as 0-99 or 0-99:2", item)
		}
		first := digitsOr(parts[1], 0)
		array.Ranges = append(array.Ranges, Range{first, digitsOr(parts[2], first), digitsOr(parts[3], 1)})
	}
	return array, array.validate()
}

func digitsOr(digits string, absent int) int {
	if n, err := strconv.Atoi(digits); err == nil {
		return n
	}
	return absent
}

// String returns a as ParseArray reads it.
func (a Array) String() string {
	items := make([]string, len(a.Ranges))
	for i, r := range a.Ranges {
		items[i] = r.String()
	}
	text := strings.Join(items, ",")
	if a.MaxRunning > 0 {
		text += "%" + strconv.Itoa(a.MaxRunning)
	}
	return text
}

func (r Range) String() string {
	switch {
	case r.Step != 1:
		return fmt.Sprintf("%d-%d:%d", r.First, r.Last, r.Step)
	case r.Last != r.First:
		return fmt.Sprintf("%d-%d", r.First, r.Last)
	}
	return strconv.Itoa(r.First)
}

func (a Array) validate() error {
	if len(a.Ranges) > MaxArrayRanges {
		return fmt.Errorf("array: %d ranges are more than the limit of %d", len(a.Ranges), MaxArrayRanges)
	}
	ascending := true
	for i, r := range a.Ranges {
		if r.First < 0 || r.Last < r.First || r.Step < 1 {
			return fmt.Errorf("array: the range %s must run upwards, in steps of at least 1", r)
		}
		ascending = ascending && (i == 0 || r.First > a.Ranges[i-1].Last)
	}
	if n := a.len(); n > MaxTasks {
		return tooManyTasks(n)
	}
	if ascending {
		return nil
	}
	indices := make([]int, 0, a.len())
	for _, r := range a.Ranges {
		for index := r.First; index <= r.Last; index += r.Step {
			indices = append(indices, index)
		}
	}
	slices.Sort(indices)
	for i := 1; i < len(indices); i++ {
		if indices[i] == indices[i-1] {
			return fmt.Errorf("array: index %d is there twice", indices[i])
		}
	}
	return nil
}

func (r Range) len() int { return (r.Last-r.First)/r.Step + 1 }

func (a Array) len() int {
	total := 0
	for _, r := range a.Ranges {
		total += r.len()
	}
	return total
}

func (a Array) index(ordinal int) int {
	for _, r := range a.Ranges {
		if ordinal < r.len() {
			return r.First + ordinal*r.Step
		}
		ordinal -= r.len()
	}
	panic("job: ordinal beyond the array")
}

func (a Array) ordinal(index int) (int, bool) {
	before := 0
	for _, r := range a.Ranges {
		if index >= r.First && index <= r.Last && (index-r.First)%r.Step == 0 {
			return before + (index-r.First)/r.Step, true
		}
		before += r.len()
	}
	return 0, false
}
