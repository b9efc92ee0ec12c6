package queue

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/suggest"
)

// Each error of Route wraps one of these.
var (
	ErrUnknown   = errors.New("unknown")
	ErrAmbiguous = errors.New("ambiguous")
	ErrParent    = errors.New("a parent")
	ErrStopped   = errors.New("stopped")
	ErrForbidden = errors.New("forbidden")
)

// Route is RouteJob for a job without a name.
func (t *Tree) Route(name string, user User) (*Queue, error) { return t.RouteJob(name, user, "") }

// RouteJob returns the leaf that takes a user's job, which may be one that has yet to be created. The name
// is a path, with or without "root.", a leaf's name if that is unique, or empty. The error says whether the
// queue is unknown, ambiguous, stopped, a parent or forbidden.
func (t *Tree) RouteJob(name string, user User, jobName string) (_ *Queue, err error) {
	name = strings.TrimSpace(name)
	if len(t.options.Mappings) > 0 && (name == "" || name == DefaultName || t.options.MappingsOverride) {
		name, err = t.followMappings(name, user, jobName)
		if err != nil {
			return nil, err
		}
	}
	return t.Enter(name, user)
}

// Enter is Route without the mappings.
func (t *Tree) Enter(name string, user User) (*Queue, error) {
	q, err := t.choose(name)
	switch {
	case err != nil:
		return nil, err
	case q.Stopped:
		return nil, fmt.Errorf("queue %s is %w: it takes no new jobs", q.Path, ErrStopped)
	case !t.maySubmit(q, user):
		return nil, fmt.Errorf("queue %s is %w to %q, who is not among its submitters", q.Path, ErrForbidden, user.Name)
	case q.Created:
		if err := t.checkRoom(q); err != nil {
			return nil, err
		}
	}
	return q, nil
}

func (t *Tree) choose(name string) (*Queue, error) {
	if name != "" {
		return t.leaf(name)
	}
	if q, err := t.leaf(DefaultName); err == nil {
		return q, nil
	}
	leaves := leavesBelow(t.Queues[0])
	if len(leaves) > 1 || leaves[0].Created {
		return nil, fmt.Errorf("the job names no queue, and queue %q is %w: choose %s with --queue", DefaultName, ErrUnknown, choices(leaves))
	}
	return leaves[0], nil
}

func (t *Tree) leaf(name string) (*Queue, error) {
	q, err := t.Find(name)
	if err == nil && !q.IsLeaf() {
		return nil, fmt.Errorf("queue %s is %w, and jobs go in leaves: choose %s", q.Path, ErrParent, choices(leavesBelow(q)))
	}
	return q, err
}

// Find returns the one queue that a user may mean by a path or a name. It may be a leaf that has yet to
// be created.
func (t *Tree) Find(name string) (*Queue, error) {
	switch found := t.candidates(name); len(found) {
	case 0:
		if q := t.creatable(name); q != nil {
			return q, nil
		}
		return nil, unknownError{t, name}
	case 1:
		return found[0], nil
	default:
		return nil, fmt.Errorf("the queue name %q is %w: choose %s", name, ErrAmbiguous, choices(found))
	}
}

// unknownError computes its suggestion only when its message is read, since that visits every queue.
type unknownError struct {
	tree *Tree
	name string
}

func (e unknownError) Unwrap() error { return ErrUnknown }

func (e unknownError) Error() string {
	var known []string
	for _, q := range e.tree.Queues {
		if !q.Created {
			known = append(known, q.Name, q.Path, strings.TrimPrefix(q.Path, RootName+"."))
		}
	}
	hint := cmp.Or(suggest.Hint(e.name, known), ": choose "+choices(leavesBelow(e.tree.Queues[0])))
	return fmt.Sprintf("%v queue %q%s", ErrUnknown, e.name, hint)
}

// candidates returns the queues that a name may mean. A match by path is preferred to one by bare name,
// except that a leaf is preferred to a parent.
func (t *Tree) candidates(name string) []*Queue {
	exact := cmp.Or(t.byPath[name], t.byPath[RootName+"."+name])
	leaves := slices.DeleteFunc(slices.Clone(t.byName[name]), func(q *Queue) bool { return !q.IsLeaf() })
	switch {
	case exact != nil && (exact.IsLeaf() || len(leaves) != 1):
		return []*Queue{exact}
	case len(leaves) > 0:
		return leaves
	default:
		return t.byName[name]
	}
}

// leavesBelow returns the listed leaves at or below q, and the templates of those that may be created.
func leavesBelow(q *Queue) []*Queue {
	if q.IsLeaf() {
		return []*Queue{q}
	}
	var leaves []*Queue
	for _, child := range q.Children {
		if !child.Created {
			leaves = append(leaves, leavesBelow(child)...)
		}
	}
	if q.leafTemplate != nil {
		anyName := *q.leafTemplate
		anyName.Path = q.Path + ".NAME"
		leaves = append(leaves, &anyName)
	}
	return leaves
}

// choices lists the first few of some queues: "root.a, root.b or root.c".
func choices(queues []*Queue) string {
	const most = 5
	var paths []string
	for _, q := range queues[:min(len(queues), most)] {
		paths = append(paths, q.Path)
	}
	if len(queues) > most {
		paths = append(paths, fmt.Sprintf("one of %d more", len(queues)-most))
	}
	last := len(paths) - 1
	if last == 0 {
		return paths[0]
	}
	return strings.Join(paths[:last], ", ") + " or " + paths[last]
}

// SharedHome returns the listed queue to which all of those users belong, or nil. That is the one queue whose
// own submitters name them all, or else the leaf that takes their jobs when they name none.
func (t *Tree) SharedHome(members []User) *Queue {
	naming := slices.DeleteFunc(slices.Clone(t.Queues), func(q *Queue) bool {
		return q.Created || q.submitters == nil || slices.ContainsFunc(members, func(user User) bool { return !q.submitters.names(user) })
	})
	if len(naming) == 1 {
		return naming[0]
	}
	var home *Queue
	for _, user := range members {
		q, err := t.Route("", user)
		if err != nil || home != nil && q.Listed() != home {
			return nil
		}
		home = q.Listed()
	}
	return home
}

// Others returns the largest queues that are neither above q nor below it. With nil, those are the root's
// children.
func (t *Tree) Others(q *Queue) (others []*Queue) {
	if q == nil {
		return t.Queues[0].Children
	}
	for ; q.Parent != nil; q = q.Parent {
		others = append(others, slices.DeleteFunc(slices.Clone(q.Parent.Children), func(sibling *Queue) bool { return sibling == q })...)
	}
	return others
}
