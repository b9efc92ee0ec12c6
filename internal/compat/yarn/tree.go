package yarn

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/queue"
)

// reader turns a configuration into a tree of queues. It keeps the first failure and reads on.
type reader struct {
	*configuration

	err           error // the first value that could not be read
	legacy        bool
	labels        map[string][]string // the node labels that each queue's keys mention, by its path, with repeats
	queues        int
	createsQueues bool // whether YARN would create some queue's children on demand
}

// inheritance is what a queue takes from those above it.
type inheritance struct {
	lifetimes
	stopped           bool
	disablePreemption bool
	defaultPartition  string
	openedBy          string // the queue whose submit ACL admits everybody
}

func (r *reader) fail(p *property, format string, args ...any) {
	r.err = cmp.Or(r.err, p.errorf(format, args...))
}

func (r *reader) tree(path string) (*queue.Tree, error) {
	if r.get("root.queues") == nil {
		return nil, fmt.Errorf("%s: there are no queues: %sroot.queues is not set", path, prefix)
	}
	r.legacy = r.boolean(r.get("legacy-queue-mode.enabled"), true)
	r.indexLabels()
	root := queue.Spec{Name: queue.RootName, Where: r.get("root.queues").where}
	r.queue(&root, queue.RootName, inheritance{})
	r.limitJobs(&root, queue.RootName, 1)
	options := queue.Options{
		Rules:            queue.VectorYARN,
		MappingsOverride: r.boolean(r.get("queue-mappings-override.enable"), false),
		MaxRunningJobs:   r.runningJobsByUser(),
	}
	if r.legacy {
		options.Rules = queue.LegacyYARN
	}
	if r.err != nil {
		return nil, r.err
	}
	tree, err := queue.New(root, options)
	if err != nil {
		return nil, err
	}
	options.Mappings = r.mappings(tree)
	if r.err != nil {
		return nil, r.err
	}
	return queue.New(root, options)
}

// queue fills in spec, of which only the name is set, and the queues below it.
func (r *reader) queue(spec *queue.Spec, path string, inherited inheritance) {
	if p := r.byName[prefix+path+".capacity"]; p != nil && path != queue.RootName {
		spec.Where = p.where
	}
	r.createsQueues = r.createsQueues || r.createsChildren(path)
	r.capacities(spec, path)
	r.state(spec, path, &inherited)
	r.access(spec, path, &inherited)
	r.partitions(spec, path, &inherited)
	if p := r.get(path + ".queues"); p != nil {
		spec.Children = r.children(p, strings.Count(path, ".")+1)
	}
	r.policy(spec, path, &inherited)
	for i := range spec.Children {
		child := &spec.Children[i]
		r.queue(child, path+"."+child.Name, inherited)
	}
	r.checkLegacyFamily(spec, path)
}

func (r *reader) children(p *property, depth int) []queue.Spec {
	names := splitList(p.value)
	r.queues += len(names)
	switch {
	case r.queues > queue.MaxQueues:
		r.fail(p, "there are more than %d queues, which is the limit", queue.MaxQueues)
		return nil
	case depth > queue.MaxDepth && len(names) > 0:
		r.fail(p, "the tree is more than %d queues deep, which is the limit", queue.MaxDepth)
		return nil
	}
	var children []queue.Spec
	listed := map[string]bool{}
	for _, name := range names {
		if err := queue.CheckName(name); err != nil {
			r.fail(p, "%v", err)
		} else if listed[name] {
			r.warn(p, "%s is listed twice", name)
		} else {
			children = append(children, queue.Spec{Name: name, Where: p.where})
		}
		listed[name] = true
	}
	return children
}

func (r *reader) state(spec *queue.Spec, path string, inherited *inheritance) {
	p := r.get(path + ".state")
	if p == nil {
		return
	}
	switch strings.ToUpper(p.text()) {
	case "STOPPED":
		spec.Stopped, inherited.stopped = true, true
	case "RUNNING":
		if inherited.stopped {
			r.warn(p, "ignored, since a queue above it is stopped")
		}
	default:
		r.fail(p, "write RUNNING or STOPPED, not %q", p.text())
	}
}

func (r *reader) access(spec *queue.Spec, path string, inherited *inheritance) {
	if p := r.get(path + ".acl_administer_queue"); p != nil {
		spec.Admins = parseACL(p.value)
	}
	p := r.get(path + ".acl_submit_applications")
	if p == nil {
		if path == queue.RootName {
			inherited.openedBy = path
		}
		return
	}
	spec.Submitters = new(parseACL(p.value))
	switch {
	case spec.Submitters.IsOpen():
		inherited.openedBy = cmp.Or(inherited.openedBy, path)
	case inherited.openedBy != "":
		r.warn(p, "restricts nobody, since %s lets everybody submit: set %[1]s.acl_submit_applications to one space", inherited.openedBy)
	}
}

// parseACL reads "user1,user2 group1,group2".
func parseACL(text string) queue.ACL {
	if strings.Contains(text, "\n") {
		text = strings.TrimSpace(text) // the ACL was laid out on a line of its own
	}
	users, groups, _ := strings.Cut(text, " ")
	acl := queue.ACL{Users: splitList(users), Groups: splitList(groups)}
	if slices.Contains(acl.Groups, queue.Anyone) {
		acl.Users = []string{queue.Anyone}
	}
	return acl
}

func (r *reader) partitions(spec *queue.Spec, path string, inherited *inheritance) {
	if p := r.get(path + ".accessible-node-labels"); p != nil && path != queue.RootName {
		spec.AllowedPartitions = splitList(p.value)
		if !slices.Contains(spec.AllowedPartitions, queue.Anyone) && !slices.Contains(spec.AllowedPartitions, inherited.defaultPartition) {
			inherited.defaultPartition = ""
		}
	}
	if p := r.get(path + ".default-node-label-expression"); p != nil {
		inherited.defaultPartition = p.text()
	}
	spec.DefaultPartition = inherited.defaultPartition
}

// mappings reads queue-mappings, whose fixed targets must be in the tree.
func (r *reader) mappings(tree *queue.Tree) []queue.Mapping {
	p := r.get("queue-mappings")
	if p == nil {
		return nil
	}
	var mappings []queue.Mapping
	for _, item := range splitList(p.value) {
		parts := strings.Split(strings.Join(strings.Fields(item), ""), ":")
		if len(parts) != 3 || parts[0] != "u" && parts[0] != "g" {
			r.warn(p, "%q is ignored: write u:USER:QUEUE or g:GROUP:QUEUE", item)
			continue
		}
		m := queue.Mapping{Queue: r.staticTarget(tree, parts[2])}
		switch {
		case parts[0] == "g":
			m.Group = parts[1]
		case parts[1] == "%user":
			m.User = queue.Anyone
		default:
			m.User = parts[1]
		}
		if err := tree.CheckMapping(m); errors.Is(err, queue.ErrUnknown) && r.createsQueues {
			r.warn(p, "%q is ignored, since allot creates no queues on demand", item)
			continue
		} else if err != nil {
			r.fail(p, "%s: %v", item, err)
			return nil
		}
		mappings = append(mappings, m)
	}
	return mappings
}

// staticTarget returns the queue to use for a mapping's target. If YARN would create the target on
// demand, that is the target's parent, which is a leaf in allot.
func (r *reader) staticTarget(tree *queue.Tree, target string) string {
	last := strings.LastIndex(target, ".")
	if last < 0 {
		return target
	}
	parent := cmp.Or(tree.Lookup(target[:last]), tree.Lookup(queue.RootName+"."+target[:last]))
	if parent != nil && parent.IsLeaf() && r.createsChildren(parent.Path) {
		return parent.Path
	}
	return target
}

func (r *reader) createsChildren(path string) bool {
	return slices.ContainsFunc([]string{".auto-create-child-queue.enabled", ".auto-queue-creation-v2.enabled"}, func(key string) bool {
		p := r.byName[prefix+path+key]
		return p != nil && strings.EqualFold(p.text(), "true")
	})
}
