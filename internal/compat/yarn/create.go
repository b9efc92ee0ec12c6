package yarn

import (
	"regexp"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/queue"
)

// YARN has two ways to create queues on demand. The older makes leaves from leaf-queue-template. The
// flexible one makes parents too, from three kinds of template, whose paths may end in wildcards.
//
// A template is read as if it were a listed queue: its properties are entered under a path of their own,
// which ends in createdLeaf or createdParent.
const (
	flexible      = "auto-queue-creation-v2."
	createdLeaf   = ".%"
	createdParent = ".*"
)

var templateKeyPattern = lazy.Regexp(`^` + regexp.QuoteMeta(prefix) +
	`(root.*?\.(?:leaf-queue-template|auto-queue-creation-v2\.(?:leaf-|parent-)?template))\.(.+)$`)

// templateKey is a property of a template, and the queue's key that it stands for.
type templateKey struct {
	key string
	*property
}

// creates reports whether queues are created below the one at path.
func (r *reader) creates(path string) bool {
	return strings.HasSuffix(path, createdParent) || r.createsLeaves(path) || r.boolean(r.get(path+"."+flexible+"enabled"), false)
}

func (r *reader) createsLeaves(path string) bool {
	return r.boolean(r.get(path+".auto-create-child-queue.enabled"), false)
}

// creation reads the templates of the queue at path.
func (r *reader) creation(spec *queue.Spec, path string, inherited inheritance) {
	if !r.creates(path) {
		return
	}
	r.anyCreates = true
	if r.createsLeaves(path) {
		spec.MaxCreated = max(1, r.integer(r.get(path+".auto-create-child-queue.max-queues"), queue.DefaultMaxCreated))
		r.enter(path+createdLeaf, r.templates[path+".leaf-queue-template"])
		spec.Template = &queue.Spec{Where: spec.Where}
		r.queue(spec.Template, path+createdLeaf, inherited)
		return
	}
	spec.MaxCreated = max(1, r.integer(r.get(path+"."+flexible+"max-queues"), queue.DefaultMaxCreated))
	if !strings.HasSuffix(path, createdParent) {
		levels := r.integer(r.ownOrGlobal(path, flexible+"maximum-queue-depth"), 2)
		inherited.levels = min(levels, queue.MaxDepth-strings.Count(path, "."))
	}
	inherited.levels--
	spec.Template = r.flexibleTemplate(spec, path, createdLeaf, "leaf-", inherited)
	if inherited.levels > 0 {
		spec.ParentTemplate = r.flexibleTemplate(spec, path, createdParent, "parent-", inherited)
	}
}

// flexibleTemplate reads one kind of template of the parent at path. A key for that kind goes before one for
// both, and a key with fewer wildcards before one with more.
func (r *reader) flexibleTemplate(parent *queue.Spec, path, suffix, kind string, inherited inheritance) *queue.Spec {
	for _, template := range []string{kind + "template", "template"} {
		parts := strings.Split(path, ".")
		for i := range slices.Backward(parts) {
			r.enter(path+suffix, r.templates[strings.Join(parts, ".")+"."+flexible+template])
			parts[i] = "*"
		}
	}
	byDefault := func(key, value string) templateKey {
		return templateKey{key, &property{name: prefix + path + "." + flexible + "template." + key, value: value, where: parent.Where}}
	}
	r.enter(path+suffix, []templateKey{byDefault("capacity", "1w"), byDefault("user-limit-factor", "-1")})
	spec := &queue.Spec{Where: parent.Where}
	for label := range parent.Partitions {
		r.enter(path+suffix, []templateKey{byDefault("accessible-node-labels."+label+".capacity", "1w")})
	}
	r.queue(spec, path+suffix, inherited)
	return spec
}

// enter gives the queue at path those of a template's keys that it lacks.
func (r *reader) enter(path string, keys []templateKey) {
	for _, k := range keys {
		k.standsFor = k.key
		name := prefix + path + "." + k.key
		if r.byName[name] == nil && k.key != "queues" && !strings.HasPrefix(k.key, "auto-") {
			r.byName[name] = k.property
			r.index(name, k.property)
		}
	}
}
