package yarn

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/queue"
)

// reader turns a configuration into a tree of queues. It keeps the first failure and reads on.
type reader struct {
	*configuration

	err        error // the first value that could not be read
	legacy     bool
	queues     int
	anyCreates bool // whether some queue has a template

	// These are by a queue's path.
	labels    map[string][]string      // the node labels that its keys mention, with repeats
	weighted  map[string][]string      // the users who have weights
	templates map[string][]templateKey // by the path and the kind of template
}

// index notes a property whose name holds a label, a user or a template's key.
func (r *reader) index(name string, p *property) {
	if parts := templateKeyPattern().FindStringSubmatch(name); parts != nil {
		r.templates[parts[1]] = append(r.templates[parts[1]], templateKey{parts[2], p})
	} else if parts := labelKeyPattern().FindStringSubmatch(name); parts != nil {
		r.labels[parts[1]] = append(r.labels[parts[1]], parts[2])
	} else if parts := weightKeyPattern().FindStringSubmatch(name); parts != nil {
		r.weighted[parts[1]] = append(r.weighted[parts[1]], parts[2])
	}
}

// inheritance is what a queue takes from those above it.
type inheritance struct {
	lifetimes
	sharing
	levels            int // of queues that may yet be created below it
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
	r.labels, r.weighted, r.templates = map[string][]string{}, map[string][]string{}, map[string][]templateKey{}
	for _, p := range r.properties {
		r.index(p.name, p)
	}
	root := queue.Spec{Name: queue.RootName, Where: r.get("root.queues").where}
	r.queue(&root, queue.RootName, inheritance{sharing: sharing{preemptsWithin: r.boolean(r.byName[intraQueueSwitch], false)}})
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
	options.Mappings = r.mappings(tree, path)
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
	r.creation(spec, path, inherited)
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
