package yarn

import (
	"strings"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

const maxWeight = 10_000 * resource.One

var (
	// These patterns match the values that YARN reads as their author meant them.
	plainPattern    = lazy.Regexp(`^[\d.]+w?$`)
	relativePattern = lazy.Regexp(`^[\d.]+[%w]$`)
	wholePattern    = lazy.Regexp(`^\d+(\.0*)?$`)
	sizePattern     = lazy.Regexp(`^\d+(\.0*)?([KMGTP]i)?$`)

	// itemPattern matches a value that YARN reads or skips, without failing.
	itemPattern = lazy.Regexp(`^$|^-?(\d+\.?\d*|\.\d+)([^\d.].*)?$`)

	yarnNames = map[resource.Name]string{resource.Memory: "memory-mb", resource.CPUs: "vcores", resource.GPU: "yarn.io/gpu"}
)

// vector reads a capacity or a maximum as its author meant it, and warns where YARN would read it
// otherwise. It returns an empty vector for a malformed value.
func (r *reader) vector(p *property) queue.Vector {
	text := strings.Join(strings.Fields(p.value), "")
	list, opened := strings.CutPrefix(text, "[")
	list, closed := strings.CutSuffix(list, "]")
	var v queue.Vector
	if opened && closed {
		v = r.listVector(p, splitList(list))
	} else {
		v = r.plainVector(p, text)
	}
	if len(v) == 0 {
		r.warn(p, "%q is malformed, and counts as empty: write 50, 6w or a list such as [memory-mb=12Gi, vcores=6]", p.text())
		return nil
	}
	if (opened || !r.legacy) && strings.ContainsAny(strings.TrimRight(p.value, " \n"), "\t\n") {
		r.warn(p, "read as %s; YARN would read it as empty, for its tab or line break", v)
	}
	for _, term := range v {
		if term.Kind == queue.Weight && term.Value > maxWeight {
			r.warn(p, "YARN would refuse a weight above %s", maxWeight)
			break
		}
	}
	return v
}

func (r *reader) plainVector(p *property, text string) queue.Vector {
	term, err := queue.ParseTerm(queue.Others, text)
	if err != nil {
		return nil
	}
	v := queue.Vector{queue.Others: term}
	if !plainPattern().MatchString(text) {
		r.warn(p, "%q is read as %s; YARN would not read it so: write %s", text, v, strings.TrimSuffix(v.String(), "%"))
	}
	return v
}

func (r *reader) listVector(p *property, items []string) queue.Vector {
	hasVcores := false
	for _, item := range items {
		name, value, _ := strings.Cut(item, "=")
		if !itemPattern().MatchString(value) {
			return nil
		}
		hasVcores = hasVcores || name == "vcores"
	}
	v := queue.Vector{}
	var skipped []string
	for _, item := range items {
		written, value, _ := strings.Cut(item, "=")
		name, nameErr := queue.ParseResource(written)
		term, termErr := queue.ParseTerm(name, value)
		switch {
		case nameErr != nil || termErr != nil:
			skipped = append(skipped, item)
			continue
		case written == string(resource.GPU) && hasVcores:
			// The list uses YARN's names, so it was written for YARN, and keeps the numbers that YARN gives it.
			r.warn(p, "%s has no effect, as in YARN: beside vcores, write yarn.io/%[1]s", item)
			continue
		}
		if _, repeated := v[name]; repeated {
			r.warn(p, "%s is named twice, and the last counts", name)
		}
		if known, ok := yarnNames[name]; ok && written != known && written != string(resource.Memory) {
			r.warn(p, "%q is read as %s; YARN would not know that name", written, known)
		}
		r.checkTerm(p, item, name, term)
		v[name] = term
	}
	if len(v) == 0 {
		return nil
	}
	for _, item := range skipped {
		r.warn(p, "%q is malformed or has a wrong unit, and is skipped", item)
	}
	if v[resource.Memory].Value == 0 {
		r.warn(p, "read as %s; YARN would read a list without memory as empty", v)
	}
	return v
}

func (r *reader) checkTerm(p *property, item string, name resource.Name, term queue.Term) {
	_, value, _ := strings.Cut(item, "=")
	switch {
	case term.Kind != queue.Absolute && relativePattern().MatchString(value):
	case name == resource.Memory && sizePattern().MatchString(value), wholePattern().MatchString(value):
	case term.Kind == queue.Absolute && name != resource.Memory && term.Value%resource.One != 0:
		r.warn(p, "%s is rounded down to a whole number", item)
	default:
		r.warn(p, "%s is read as %s; YARN would not read its number or unit so", item, term.Format(name))
	}
}
