package option

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/suggest"
)

// Dependencies are what a job waits for.
type Dependencies struct {
	Text      string // as it was typed
	On        []Dependency
	Any       bool // one of them is enough
	Singleton bool // the user's earlier jobs of the same name must have ended
}

// Dependency is a condition on another job.
type Dependency struct {
	Kind  string // one of dependencyKinds
	Job   JobID
	Delay time.Duration
}

var dependencyKinds = []string{"after", "afterany", "afterok", "afternotok", "aftercorr"}

// JobID is a job as Slurm's users name it: by its number, or as an element of an array.
type JobID struct {
	Number    int64
	IsElement bool
	Index     int
}

func (id JobID) String() string {
	if id.IsElement {
		return fmt.Sprintf("%d_%d", id.Number, id.Index)
	}
	return strconv.FormatInt(id.Number, 10)
}

// ParseJobID reads 12, 12_3 or 12_*.
func ParseJobID(text string) (JobID, error) {
	number, index, isElement := strings.Cut(strings.TrimSuffix(text, "_*"), "_")
	id := JobID{IsElement: isElement}
	var err error
	id.Number, err = strconv.ParseInt(number, 10, 64)
	if err == nil && isElement {
		id.Index, err = strconv.Atoi(index)
	}
	if err != nil || id.Number < 1 || id.Index < 0 {
		return JobID{}, fmt.Errorf("%q is not a job's id", text)
	}
	return id, nil
}

// ParseDependencies reads KIND:JOB[+MINUTES][:JOB...] and singleton, joined by commas for all of them or
// by question marks for any.
func ParseDependencies(text string) (Dependencies, error) {
	all := Dependencies{Text: text, Any: strings.Contains(text, "?")}
	if all.Any && strings.Contains(text, ",") {
		return Dependencies{}, errors.New("join the conditions with commas or with question marks, not both")
	}
	kind := "afterany"
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '?' }) {
		item = strings.ToLower(strings.TrimSpace(item))
		word, rest, _ := strings.Cut(item, ":")
		switch {
		case item == "0" || item == "":
			continue
		case item == "singleton":
			all.Singleton = true
			continue
		case slices.Contains(dependencyKinds, word):
			kind, item = word, rest
		case item[0] < '0' || item[0] > '9': // a bare id goes on with the kind before it
			return Dependencies{}, fmt.Errorf("%q is not one of %s and singleton%s", word, strings.Join(dependencyKinds, ", "), suggest.Hint(word, dependencyKinds))
		}
		for target := range strings.SplitSeq(item, ":") {
			dependency, err := parseDependency(kind, target)
			if err != nil {
				return Dependencies{}, fmt.Errorf("%s: %w", kind, err)
			}
			all.On = append(all.On, dependency)
		}
	}
	return all, nil
}

func parseDependency(kind, target string) (Dependency, error) {
	target, delay, delayed := strings.Cut(target, "+")
	id, err := ParseJobID(strings.TrimSpace(target))
	minutes := 0
	if err == nil && delayed {
		minutes, err = parseNumber(delay)
	}
	return Dependency{kind, id, time.Duration(minutes) * time.Minute}, err
}
