package queue

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A parent with a template has queues created below it on demand, when a job names them or a mapping leads
// there. A Tree never changes: Route describes such a queue, and With returns a tree that has it.

// DefaultMaxCreated is how many queues may be created below one parent that does not say.
const DefaultMaxCreated = 1000

// TemplateName stands for the name in a template's Path.
const TemplateName = "*"

// Templates returns what the queues that are created below q are like. Each is nil if there can be none.
func (q *Queue) Templates() (leaf, parent *Queue) { return q.leafTemplate, q.parentTemplate }

// Listed returns q or, if it is created on demand, the nearest queue above it that is not.
func (q *Queue) Listed() *Queue {
	for q != nil && q.Created {
		q = q.Parent
	}
	return q
}

// LeafTemplates returns the templates of all the leaves that may be created.
func (t *Tree) LeafTemplates() []*Queue {
	return slices.DeleteFunc(slices.Clone(t.templates), func(q *Queue) bool { return !q.IsLeaf() })
}

// Pattern returns a whole path with TemplateName in place of each part that is created on demand.
func (t *Tree) Pattern(path string) string {
	q, created := t.Resolve(path), ""
	if q == nil {
		return path
	}
	for ; q.Created; q = q.Parent {
		created += "." + TemplateName
	}
	return q.Path + created
}

// family returns q's children, and the templates of those that it may get.
func (q *Queue) family() []*Queue {
	return slices.DeleteFunc(append(slices.Clone(q.Children), q.leafTemplate, q.parentTemplate), func(member *Queue) bool { return member == nil })
}

// addTemplates gives q the templates of its spec.
func (t *Tree) addTemplates(q *Queue, spec Spec, depth int) (err error) {
	switch {
	case spec.Template == nil && spec.ParentTemplate != nil:
		return fmt.Errorf("%s%s has a parent_template, and needs a template beside it", at(q.where), q.Path)
	case spec.Template == nil:
		return nil
	case spec.Template.Template != nil || len(spec.Template.Children) > 0:
		return fmt.Errorf("%s%s: a template describes a leaf, so nothing is below it: use parent_template", at(q.where), q.Path)
	case spec.ParentTemplate != nil && (spec.ParentTemplate.Template == nil || len(spec.ParentTemplate.Children) > 0):
		return fmt.Errorf("%s%s: a parent_template has a template of its own, and lists no queues", at(q.where), q.Path)
	}
	q.MaxCreated = cmp.Or(spec.MaxCreated, DefaultMaxCreated)
	template := func(spec Spec) (*Queue, error) {
		spec.Name = TemplateName
		made := newQueue(spec, q)
		made.Created = true
		t.templates = append(t.templates, made)
		if err := checkSettings(made, depth+1); err != nil {
			return nil, fmt.Errorf("%s%w", at(made.where), err)
		}
		return made, t.addTemplates(made, spec, depth+1)
	}
	q.leafTemplate, err = template(*spec.Template)
	if err == nil && spec.ParentTemplate != nil {
		q.parentTemplate, err = template(*spec.ParentTemplate)
	}
	return err
}

// Resolve returns the queue at a whole path, or the leaf that would be created there, or nil.
func (t *Tree) Resolve(path string) *Queue {
	if q := t.byPath[path]; q != nil {
		return q
	}
	return t.creatable(path)
}

// Nearest returns the queue at a whole path or, if there is none, the deepest one above it.
func (t *Tree) Nearest(path string) *Queue {
	for t.byPath[path] == nil && strings.Contains(path, ".") {
		path = path[:strings.LastIndex(path, ".")]
	}
	return cmp.Or(t.byPath[path], t.Queues[0])
}

// creatable describes the leaf that would be created for a name, or returns nil. The name begins with a
// parent's path or its unique name. The result has no Index, and is not among its Parent's Children.
func (t *Tree) creatable(name string) *Queue {
	parts := strings.SplitN(name, ".", MaxDepth+2)
	for known := len(parts) - 1; known > 0 && len(t.templates) > 0; known-- {
		stem := strings.Join(parts[:known], ".")
		parent := cmp.Or(t.byPath[stem], t.byPath[RootName+"."+stem])
		if parent == nil && len(t.byName[stem]) == 1 {
			parent = t.byName[stem][0]
		}
		if parent != nil {
			return t.describeBelow(parent, parts[known:])
		}
	}
	return nil
}

func (t *Tree) describeBelow(q *Queue, names []string) *Queue {
	for i, name := range names {
		if existing := t.byPath[q.Path+"."+name]; existing != nil {
			q = existing
			continue
		}
		template := q.parentTemplate
		if i == len(names)-1 {
			template = q.leafTemplate
		}
		if template == nil || CheckName(name) != nil {
			return nil
		}
		made := *template
		made.Name, made.Path, made.Parent = name, q.Path+"."+name, q
		q = &made
	}
	return q
}

// ErrFull says that no more queues may be created.
var ErrFull = errors.New("has no room for another queue")

// checkRoom refuses a leaf that is yet to be created, if that would pass a limit.
func (t *Tree) checkRoom(leaf *Queue) error {
	q, missing := leaf, 0
	for ; t.byPath[q.Path] == nil; q = q.Parent {
		missing++
	}
	created := len(slices.DeleteFunc(slices.Clone(q.Children), func(child *Queue) bool { return !child.Created }))
	switch {
	case missing > 0 && created >= q.MaxCreated:
		return fmt.Errorf("queue %s %w: its max_queues is %d", q.Path, ErrFull, q.MaxCreated)
	case missing > 0 && len(t.Queues)+missing > MaxQueues+1:
		return fmt.Errorf("the tree %w: it may have %d", ErrFull, MaxQueues)
	}
	return nil
}

// CreatedLeaves returns the paths of the leaves that With has added, oldest first.
func (t *Tree) CreatedLeaves() []string { return slices.Clone(t.created) }

// With returns a tree that has t's listed queues, and a created leaf at each of the paths where one can be.
// Created queues follow their listed siblings, in the order of the paths.
func (t *Tree) With(paths []string) *Tree {
	if len(t.templates) == 0 {
		return t
	}
	grown := *t
	grown.Queues, grown.created, grown.byPath, grown.byName = nil, nil, map[string]*Queue{}, map[string][]*Queue{}
	var attach func(q *Queue) *Queue
	attach = func(q *Queue) *Queue {
		if grown.byPath[q.Path] == nil {
			copied := *q
			copied.Children = nil
			if q.Parent != nil {
				copied.Parent = attach(q.Parent)
			}
			grown.link(&copied)
		}
		return grown.byPath[q.Path]
	}
	for _, q := range t.Queues {
		if !q.Created {
			attach(q)
		}
	}
	for _, path := range paths {
		if leaf := grown.Resolve(path); leaf != nil && leaf.Path == path && grown.byPath[path] == nil {
			grown.created = append(grown.created, attach(leaf).Path)
		}
	}
	return &grown
}
