package yarn

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

var creating = []string{
	"root.dev.auto-queue-creation-v2.enabled", "true",
	"root.dev.auto-queue-creation-v2.template.capacity", "2w",
	"root.dev.auto-queue-creation-v2.parent-template.capacity", "3w",
	"root.*.auto-queue-creation-v2.template.capacity", "9w",
	"root.*.auto-queue-creation-v2.leaf-template.ordering-policy", "fair",
	"root.dev.*.auto-queue-creation-v2.leaf-template.maximum-capacity", "50",
	"root.default.auto-create-child-queue.enabled", "true",
	"root.default.auto-create-child-queue.max-queues", "3",
	"root.default.leaf-queue-template.capacity", "40",
	"root.default.leaf-queue-template.user-settings.u1.weight", "2",
}

func TestTemplates(t *testing.T) {
	file := mustParse(t, withTree(creating...)...)
	if len(file.Warnings) > 0 {
		t.Errorf("warnings: %q", file.Warnings)
	}
	tree := file.Tree.With([]string{"root.dev.x", "root.dev.p.y", "root.dev.p.q.deep", "root.default.c", "root.default.b", "root.default.a", "root.default.p.y"})
	got := map[string]string{}
	for i, share := range tree.Divide("", resource.Vector{resource.Memory: 4000}) {
		if q := tree.Queues[i]; q.Created {
			got[q.Path] = strings.Join([]string{
				resource.Memory.Format(share.Guarantee[resource.Memory]), resource.Memory.Format(share.Limit[resource.Memory]),
				string(q.Order), q.UserLimitFactor.String(), q.WeightOf("u1").String(),
			}, " ")
		}
	}
	if diff := cmp.Diff(map[string]string{
		"root.dev.x": "200Mi 4000Mi fair 0 1", "root.dev.p": "300Mi 4000Mi fair 0 1", "root.dev.p.y": "300Mi 2000Mi fifo 0 1",
		"root.default.c": "1200Mi 4000Mi fifo 1 2", "root.default.b": "1200Mi 4000Mi fifo 1 2", "root.default.a": "600Mi 4000Mi fifo 1 2",
	}, got); diff != "" {
		t.Error(diff)
	}
	if _, err := tree.Route("default.d", queue.User{}); !errors.Is(err, queue.ErrFull) {
		t.Errorf("a fourth queue: %v", err)
	}
	misspelt := mustParse(t, withTree("root.dev.auto-queue-creation-v2.enabled", "true", "root.dev.auto-queue-creation-v2.template.capacty", "2w")...)
	if len(misspelt.Warnings) != 1 || !strings.Contains(misspelt.Warnings[0], `did you mean "capacity"?`) {
		t.Errorf("warnings: %q", misspelt.Warnings)
	}
}

const rules = `{"rules": [
	{"type": "user", "matches": "banned", "policy": "reject"},
	{"type": "user", "matches": "*", "policy": "specified", "create": false},
	{"type": "application", "matches": "etl", "policy": "applicationName", "parentQueue": "root.dev"},
	{"type": "group", "matches": "ops", "policy": "setDefaultQueue", "value": "root.dev.b"},
	{"type": "group", "matches": "ops", "policy": "user", "parentQueue": "root.dev", "create": false, "fallbackResult": "placeDefault"},
	{"type": "user", "matches": "strict", "policy": "secondaryGroup", "fallbackResult": "reject"},
	{"type": "user", "matches": "*", "policy": "primaryGroupUser", "parentQueue": "dev"},
	{"type": "user", "matches": "*", "policy": "custom", "customPlacement": "root.default.%user"}
]}`

func TestJSONRules(t *testing.T) {
	xml := string(xmlOf(withTree(append([]string{
		"mapping-rule-format", "json", "mapping-rule-json-file", "rules.json", "queue-mappings-override.enable", "true",
	}, creating...)...)...))
	file, err := parseAmong(map[string]string{"c.xml": xml, "rules.json": rules})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ named, user, groups, job, want string }{
		{"a", "banned", "", "", "the job is forbidden by a queue mapping"},
		{"a", "u1", "g", "etl", "root.dev.a"},
		{"dev.new", "u1", "g", "etl", "root.dev.etl"},
		{"", "a", "g ops", "", "root.dev.a"},
		{"default", "u1", "g ops", "", "root.dev.b"},
		{"", "strict", "g x b", "", "root.dev.b"},
		{"", "strict", "b x", "", "the job is forbidden by a queue mapping"},
		{"", "u.1", "g", "", "root.dev.g.u_dot_1"},
		{"", "u1", "a", "", "root.default.u1"},
	} {
		q, err := file.Tree.RouteJob(c.named, queue.User{Name: c.user, Groups: strings.Fields(c.groups)}, c.job)
		if err == nil && q.Path != c.want || err != nil && err.Error() != c.want {
			t.Errorf("%+v: %v, %v", c, q, err)
		}
	}
	for text, want := range map[string]string{
		`{"rules": [{"type": "group", "matches": "*", "policy": "user"}]}`:                           "rule 1: a group cannot be *",
		`{"rules": [{"type": "user", "matches": "*", "policy": "usr"}]}`:                             `"usr" is no policy`,
		`{"rules": [{"type": "user", "matches": "*", "policy": "user", "parentQueue": "root.dve"}]}`: `did you mean "root.dev"?`,
		`{"rules": [{"type": "user", "matches": "*", "policy": "user", "parent": "root.dev"}]}`:      `rule 1: json: unknown field "parent"`,
		"{\"rules\": [\n{},\n]}": "line 3 of the rules is not valid JSON",
		`{"rules": [`:            "unexpected end",
	} {
		if _, err := parseAmong(map[string]string{"c.xml": xml, "rules.json": text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", text, err, want)
		}
	}
}

func TestADefaultQueueThatIsMissingFallsBack(t *testing.T) {
	file := mustParse(t, "root.queues", "a,b", "root.a.capacity", "50", "root.b.capacity", "50", "mapping-rule-format", "json", "mapping-rule-json", `{"rules": [
		{"type": "user", "matches": "*", "policy": "defaultQueue", "fallbackResult": "skip"},
		{"type": "user", "matches": "u1", "policy": "setDefaultQueue", "value": "root.b"},
		{"type": "user", "matches": "*", "policy": "defaultQueue", "fallbackResult": "reject"}]}`)
	if q, err := file.Tree.Route("", queue.User{Name: "u1"}); err != nil || q.Path != "root.b" {
		t.Errorf("u1: %v, %v", q, err)
	}
	if _, err := file.Tree.Route("", queue.User{Name: "u2"}); !errors.Is(err, queue.ErrForbidden) {
		t.Errorf("u2: %v", err)
	}
}

func TestMappingsByApplicationName(t *testing.T) {
	text := strings.Replace(string(xmlOf(withTree("queue-mappings", "u:u1:default")...)), "\n",
		`<property name="`+applicationMappingsKey+`" value="night run : a, %application:%application"/>`, 1)
	file, err := Parse("c.xml", []byte(text))
	if err != nil || len(file.Warnings) > 0 {
		t.Fatal(file, err)
	}
	for _, c := range [][3]string{{"u1", "b", "root.default"}, {"u2", "b", "root.dev.b"}, {"u2", "night run", "root.dev.a"}, {"u2", "other", "root.default"}} {
		if q, err := file.Tree.RouteJob("", queue.User{Name: c[0]}, c[1]); err != nil || q.Path != c[2] {
			t.Errorf("%q: %v, %v", c, q, err)
		}
	}
}

func TestSharing(t *testing.T) {
	pairs := withTree(
		"root.ordering-policy", "priority-utilization", "root.dev.a.priority", "7",
		"root.dev.user-settings.u.1.weight", "2", "root.dev.a.user-settings.u2.weight", "0.5",
		"root.dev.maximum-allocation-mb", "2048", "root.dev.a.maximum-allocation", "vcores=2, yarn.io/gpu=1",
		"root.dev.intra-queue-preemption.disable_preemption", "false", "root.dev.a.ordering-policy", "fair",
	)
	file := mustParse(t, pairs...)
	for path, want := range map[string]queue.Policy{
		"root.default": {Order: queue.FIFO},
		"root.dev.a": {
			Order: queue.Fair, Priority: 7, RebalanceAfter: rebalanceAfter,
			UserWeights: map[string]resource.Amount{"u.1": 2 * resource.One, "u2": resource.One / 2},
			MaxTask:     resource.Vector{resource.Memory: 2048, resource.CPUs: 2 * resource.One, resource.GPU: resource.One},
		},
		"root.dev.b": {
			Order: queue.FIFO, PreemptByPriority: true,
			UserWeights: map[string]resource.Amount{"u.1": 2 * resource.One}, MaxTask: resource.Vector{resource.Memory: 2048},
		},
	} {
		want.UserLimitFactor = resource.One
		if diff := cmp.Diff(want, file.Tree.Lookup(path).Policy); diff != "" || len(file.Warnings) > 0 {
			t.Errorf("%s: %q\n%s", path, file.Warnings, diff)
		}
	}
	for value, want := range map[string]bool{"true": true, "false": false} {
		text := strings.Replace(string(xmlOf(pairs...)), "\n", `<property name="`+intraQueueSwitch+`" value="`+value+`"/>`, 1)
		file, err := Parse("c.xml", []byte(text))
		if err != nil || file.Tree.Lookup("root.default").PreemptByPriority != want || file.Tree.Lookup("root.dev.b").PreemptByPriority != want {
			t.Errorf("with the switch %s: %v", value, err)
		}
	}
}
