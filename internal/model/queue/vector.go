package queue

import (
	"errors"
	"fmt"
	"strings"

	"github.com/allot/allot/internal/model/resource"
)

// Kind says how a Term is measured.
type Kind uint8

// The kinds, in the order in which they are served.
const (
	Absolute   Kind = iota // an amount of the resource
	Percentage             // a part of what the absolute siblings leave
	Weight                 // a part of what both leave, in proportion to the siblings' weights
)

func (k Kind) String() string { return [...]string{"absolute", "percentage", "weight"}[k] }

const hundred = 100 * resource.One

// Term is what a Vector says about one resource. The zero Term is absolute 0.
type Term struct {
	Kind  Kind
	Value resource.Amount // absolute memory counts MiB, as in a resource.Vector
}

// Format returns t as it is written for the named resource.
func (t Term) Format(name resource.Name) string {
	if t.Kind == Absolute {
		return name.Format(t.Value)
	}
	return t.Value.String() + [...]string{Percentage: "%", Weight: "w"}[t.Kind]
}

// Vector is a capacity or a limit as it was written. An empty one is not set.
type Vector map[resource.Name]Term

// Others is the entry of a Vector that stands for each resource without its own.
const Others resource.Name = "*"

// Amounts returns the Vector that has just these amounts.
func Amounts(amounts resource.Vector) Vector {
	v := Vector{}
	for name, amount := range amounts {
		v[name] = Term{Absolute, amount}
	}
	return v
}

// Term returns what v says about a resource, and whether it says anything.
func (v Vector) Term(name resource.Name) (Term, bool) {
	term, ok := v[name]
	if !ok {
		term, ok = v[Others]
	}
	return term, ok
}

// Names returns the resources that v names: CPUs, memory, then devices.
func (v Vector) Names() []resource.Name {
	named := resource.Vector{}
	for name := range v {
		named[name] = 0
	}
	delete(named, Others)
	return named.Names()
}

// Has reports whether some term of v is of the given kind.
func (v Vector) Has(kind Kind) bool {
	for _, term := range v {
		if term.Kind == kind {
			return true
		}
	}
	return false
}

// String returns v as users write it: "50%" or "[cpus=8, gpu=6w]".
func (v Vector) String() string {
	if term, ok := v[Others]; ok && len(v) == 1 {
		return term.Format(Others)
	}
	var items []string
	for _, name := range v.Names() {
		items = append(items, string(name)+"="+v[name].Format(name))
	}
	return "[" + strings.Join(items, ", ") + "]"
}

// ParseVector reads a percentage (50 or 50%) or a weight (6w) of every resource,
// or a list such as [memory=12Gi, cpus=50%, gpu=6w].
func ParseVector(text string) (Vector, error) {
	text = strings.TrimSpace(text)
	list, opened := strings.CutPrefix(text, "[")
	list, closed := strings.CutSuffix(list, "]")
	if !opened || !closed {
		term, err := ParseTerm(Others, text)
		if err != nil {
			return nil, fmt.Errorf("%q is not a capacity: write 50%%, 6w or a list such as [gpu=4, cpus=25%%]", text)
		}
		return Vector{Others: term}, nil
	}
	v := Vector{}
	for item := range strings.SplitSeq(list, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		name, value, ok := strings.Cut(item, "=")
		if !ok {
			return nil, fmt.Errorf("%q is not a resource and its amount: write, for example, gpu=4", strings.TrimSpace(item))
		}
		if err := v.set(name, value); err != nil {
			return nil, err
		}
	}
	if len(v) == 0 {
		return nil, errors.New("the list names no resource: write, for example, [gpu=4]")
	}
	return v, nil
}

// set adds one item of a list to v.
func (v Vector) set(nameText, value string) error {
	name, err := ParseResource(nameText)
	if err != nil {
		return err
	}
	if _, repeated := v[name]; repeated {
		return fmt.Errorf("%s is named twice", name)
	}
	term, err := ParseTerm(name, value)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	v[name] = term
	return nil
}

// ParseResource reads a resource's name: allot's, or YARN's memory-mb, vcores
// and yarn.io/NAME.
func ParseResource(text string) (resource.Name, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	switch text {
	case "memory-mb":
		return resource.Memory, nil
	case "vcores":
		return resource.CPUs, nil
	default:
		return resource.ParseName(strings.TrimPrefix(text, "yarn.io/"))
	}
}

// ParseTerm reads 50%, 6w or an amount of the named resource. A bare number is
// MiB for memory, as in YARN, and a percentage for Others.
func ParseTerm(name resource.Name, text string) (Term, error) {
	text = strings.TrimSpace(text)
	kind := Absolute
	switch {
	case strings.HasSuffix(text, "w"), strings.HasSuffix(text, "W"):
		kind, text = Weight, text[:len(text)-1]
	case strings.HasSuffix(text, "%"), name == Others:
		kind, text = Percentage, strings.TrimSuffix(text, "%")
	case name == resource.Memory:
		if strings.Trim(text, "0123456789.") == "" && text != "" {
			text += "Mi"
		}
		size, err := resource.ParseMiB(text)
		return Term{Absolute, resource.Amount(size)}, err
	}
	value, err := resource.ParseAmount(text)
	return Term{kind, value}, err
}
