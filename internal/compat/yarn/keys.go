package yarn

import (
	"fmt"
	"path"
	"strings"

	"github.com/allot/allot/internal/base/suggest"
	"github.com/allot/allot/internal/model/queue"
)

// key describes one of YARN's keys, and the warning to give if a file sets it and allot does not use
// it.
type key struct {
	pattern string // a pattern for path.Match
	effect  string // why the key is ignored; empty if ignoring it changes nothing
	neutral string // YARN's default; a key with this value gets no warning
}

const (
	leafOnly     = "it has no effect on a parent"
	noMasters    = "allot runs no application masters"
	noCreation   = "no queue is created from it: see auto-queue-creation-v2.enabled and auto-create-child-queue.enabled"
	noRemoval    = "allot removes a created queue five minutes after its last job"
	noPriorities = "allot takes each job's priority as it is given"
)

// queueKeys are the keys that follow a queue's path. The keys that allot always reads are listed too,
// so that they can be suggested for a misspelt one.
var queueKeys = []key{
	{pattern: "capacity"}, {pattern: "maximum-capacity"}, {pattern: "queues"}, {pattern: "state"},
	{pattern: "acl_submit_applications"}, {pattern: "acl_administer_queue"},
	{pattern: "accessible-node-labels"}, {pattern: "default-node-label-expression"},
	{pattern: "maximum-application-lifetime"}, {pattern: "default-application-lifetime"},
	{pattern: "ordering-policy"}, {pattern: "max-parallel-apps"}, {pattern: "disable_preemption"},
	{pattern: "allow-zero-capacity-sum"}, {pattern: "multi-node-sorting.*"},
	{"user-limit-factor", leafOnly, "1"},
	{"minimum-user-limit-percent", leafOnly, "100"},
	{"maximum-applications", leafOnly, "-1"},
	{"default-application-priority", leafOnly, "0"},
	{"maximum-am-resource-percent", noMasters, "0.1"},
	{"accessible-node-labels.*.maximum-am-resource-percent", noMasters, "0.1"},
	{"acl_application_max_priority", noPriorities, "*"},
	{"acl_submit_jobs", "YARN ignores it too: write acl_submit_applications", "*"},
	{"acl_administer_jobs", "YARN ignores it too: write acl_administer_queue", "*"},
	{pattern: "priority"}, {pattern: "user-settings.*.weight"}, {pattern: "intra-queue-preemption.disable_preemption"},
	{pattern: "maximum-allocation"}, {pattern: "maximum-allocation-mb"}, {pattern: "maximum-allocation-vcores"},
	{"ordering-policy.fair.enable-size-based-weight", "under fair, users take turns", "false"},
	{"reservable", "allot has no reservations", "false"},
	{"reservation-*", "allot has no reservations", ""},
	{"acl_*_reservations", "allot has no reservations", "*"},
	{pattern: "auto-create-child-queue.enabled"}, {pattern: flexible + "enabled"}, {pattern: "auto-create-child-queue.management-policy*"},
	{"auto-create-child-queue.fail-on-exceeding-parent-capacity", "a queue that does not fit is created, with what is left", "false"},
	{flexible + "queue-auto-removal.enable", noRemoval, "true"},
	{"auto-create-child-queue.*", noCreation, ""},
	{flexible + "*", noCreation, ""},
	{`\*.*` + flexible + "*", noCreation, ""},
	{"leaf-queue-template.*", noCreation, ""},
}

// globalKeys are the keys that follow the scheduler's prefix directly.
var globalKeys = []key{
	{pattern: "maximum-applications"}, {pattern: "global-queue-max-application"}, {pattern: "max-parallel-apps"},
	{pattern: "user.max-parallel-apps"}, {pattern: "user-limit-factor"}, {pattern: "minimum-user-limit-percent"},
	{pattern: "queue-mappings"}, {pattern: "queue-mappings-override.enable"},
	{pattern: "legacy-queue-mode.enabled"}, {pattern: "resource-calculator"},
	{pattern: "node-locality-delay"}, {pattern: "rack-locality-additional-delay"}, {pattern: "rack-locality-full-reset"},
	{pattern: "schedule-asynchronously.*"}, {pattern: "per-node-heartbeat.*"}, {pattern: "application.fail-fast"},
	{pattern: "multi-node-*"}, {pattern: "reservations-continue-look-all-nodes"}, {pattern: "lazy-preemption-enabled"},
	{pattern: "user-metrics.enable"},
	{"maximum-am-resource-percent", noMasters, "0.1"},
	{"workflow-priority-mappings", noPriorities, ""},
	{"workflow-priority-mappings-override.enable", noPriorities, "false"},
	{pattern: "mapping-rule-format"}, {pattern: flexible + "maximum-queue-depth"},
	{"mapping-rule-json*", "mapping-rule-format is not json", ""},
	{"ordering-policy.priority-utilization.*", "allot evicts for a guarantee, and never for a queue's priority", "false"},
	{flexible + "queue-expiration-time", noRemoval, "300"},
}

func findKey(keys []key, name string) (key, bool) {
	for _, k := range keys {
		if matched, _ := path.Match(k.pattern, name); matched {
			return k, true
		}
	}
	return key{}, false
}

func patterns(keys []key) []string {
	names := make([]string, len(keys))
	for i, k := range keys {
		names[i] = k.pattern
	}
	return names
}

// explainUnused warns of each property that was not read, unless it is harmless.
func (r *reader) explainUnused(tree *queue.Tree) {
	for _, p := range r.properties {
		if p.used || p.name == intraQueueSwitch || len(r.warnings) > queue.MaxWarnings {
			continue
		}
		if warning := explain(tree, p); warning != "" {
			r.warn(p, "%s", warning)
		}
	}
}

// explain returns the warning for a property that was not read, or "" if it needs none.
func explain(tree *queue.Tree, p *property) string {
	name, ok := strings.CutPrefix(p.name, prefix)
	if !ok {
		return "not honoured, since only keys that begin with " + prefix + " are read"
	}
	keys := globalKeys
	q, rest := owner(tree, name)
	if q != nil {
		keys = queueKeys
	}
	if p.standsFor != "" {
		keys, rest = queueKeys, p.standsFor
	}
	if k, known := findKey(keys, rest); known {
		if k.effect == "" || strings.EqualFold(strings.TrimSuffix(p.text(), ".0"), k.neutral) {
			return ""
		}
		return "not honoured: " + k.effect
	}
	if p.standsFor != "" {
		return "unknown key" + suggest.Hint(rest, patterns(queueKeys))
	}
	if q == nil {
		if rooted, _ := owner(tree, queue.RootName+"."+name); rooted.Parent != nil {
			return fmt.Sprintf("unknown key: did you mean %q?", queue.RootName+"."+name)
		}
		return "unknown key" + suggest.Hint(name, patterns(globalKeys))
	}
	if label, ok := strings.CutPrefix(rest, "accessible-node-labels."); ok {
		return "unknown key" + suggest.Hint(label[strings.LastIndex(label, ".")+1:], []string{"capacity", "maximum-capacity"})
	}
	hint := suggest.Hint(rest, patterns(queueKeys))
	child, _, deeper := strings.Cut(rest, ".")
	if !deeper || hint != "" && !endsInQueueKey(rest) {
		return "unknown key" + hint
	}
	return fmt.Sprintf("ignored, since %s.queues does not list %q%s", q.Path, child, suggest.Hint(child, names(q.Children)))
}

// owner splits a key into the deepest queue whose path it begins with, and the rest. The queue is nil
// if there is none.
func owner(tree *queue.Tree, name string) (q *queue.Queue, rest string) {
	rest = name
	for {
		_, after, more := strings.Cut(rest, ".")
		if !more {
			return q, rest
		}
		next := tree.Lookup(name[:len(name)-len(after)-1])
		if next == nil {
			return q, rest
		}
		q, rest = next, after
	}
}

func endsInQueueKey(name string) bool {
	_, known := findKey(queueKeys, name[strings.LastIndex(name, ".")+1:])
	return known
}

func names(queues []*queue.Queue) []string {
	names := make([]string, len(queues))
	for i, q := range queues {
		names[i] = q.Name
	}
	return names
}
