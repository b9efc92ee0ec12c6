package yarn

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

// xmlOf returns a file of keys and values, the nth pair on line n+1.
func xmlOf(pairs ...string) []byte {
	text := bytes.NewBufferString("<configuration>\n")
	for pair := range slices.Chunk(pairs, 2) {
		fmt.Fprintf(text, "<property><name>%s%s</name><value>", prefix, pair[0])
		_ = xml.EscapeText(text, []byte(pair[1]))
		text.WriteString("</value></property>\n")
	}
	text.WriteString("</configuration>\n")
	return text.Bytes()
}

func mustParse(t *testing.T, pairs ...string) *File {
	t.Helper()
	file, err := Parse("c.xml", xmlOf(pairs...))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// withTree returns six lines of a valid tree, and more pairs from line 8 on.
func withTree(pairs ...string) []string {
	return append([]string{
		"root.queues", "default,dev", "root.default.capacity", "75", "root.dev.capacity", "25",
		"root.dev.queues", "a,b", "root.dev.a.capacity", "1w", "root.dev.b.capacity", "4w",
	}, pairs...)
}

func TestWarnings(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{"node-locality-delay", "40", ""},
		{"schedule-asynchronously.enable", "true", ""},
		{"maximum-am-resource-percent", "0.1", ""},
		{"root.dev.user-limit-factor", "1.0", ""},
		{"root.capacity", "100", ""},
		{"root.default.acl_application_max_priority", "*", ""},
		{"root.dev.ordering-policy", "utilization", ""},
		{"root.default.maximum-capacity", "-1", ""},
		{"maximum-am-resource-percent", "0.5", "not honoured"},
		{"root.dev.a.priority", "2", "unless the parent's ordering-policy"},
		{"root.dev.a.auto-queue-creation-v2.template.capacity", "2w", "no queue is created from it"},
		{"root.*.auto-queue-creation-v2.template.capacity", "2w", "no queue is created from it"},
		{"root.dev.a.reservable", "true", "not honoured"},
		{"mapping-rule-format", "json", "there are no rules"},
		{"root.dev.user-limit-factor", "3", "no effect on a parent"},
		{"root.dev.maximum-capactiy", "75", `unknown key: did you mean "maximum-capacity"?`},
		{"root.dev.accessible-node-labels.x.capacty", "75", `unknown key: did you mean "capacity"?`},
		{"queue-mapings", "u:u:a", `unknown key: did you mean "queue-mappings"?`},
		{"default.state", "STOPPED", `did you mean "root.default.state"?`},
		{"root.deb.capacity", "5", `root.queues does not list "deb": did you mean "dev"?`},
		{"root.dev.c.capacity", "5", `root.dev.queues does not list "c"`},
		{"root.dev.maximum-capacity", "50nonexistingsuffix", "malformed"},
		{"root.dev.maximum-capacity", "2w", "cannot be a weight"},
		{"root.dev.ordering-policy", "fair", "ignored"},
		{"root.default.ordering-policy", "priority-utilization", "ignored"},
		{"root.default.acl_submit_applications", "u1", "restricts nobody"},
		{"root.default.disable_preemption", "yes", "write true or false"},
		{"root.maximum-capacity", "50", "the root has all"},
		{"queue-mappings", "g:default", "write u:USER:QUEUE"},
		{"root.dev.queues", "a, b", "replaces the value at c.xml:5"},
	} {
		warnings := mustParse(t, withTree(c.key, c.value)...).Warnings
		if c.want == "" && len(warnings) == 0 {
			continue
		}
		if c.want == "" || len(warnings) != 1 || !strings.HasPrefix(warnings[0], "c.xml:8: "+prefix+c.key+": ") || !strings.Contains(warnings[0], c.want) {
			t.Errorf("%s=%s: warnings %q, want %q", c.key, c.value, warnings, c.want)
		}
	}
}

func TestBadValues(t *testing.T) {
	var many []string
	for i := range queue.MaxQueues {
		many = append(many, fmt.Sprint("q", i))
	}
	for _, c := range []struct{ key, value, want string }{
		{"root.default.state", "STOPED", "RUNNING or STOPPED"},
		{"root.default.user-limit-factor", "two", "a number above 0"},
		{"root.default.minimum-user-limit-percent", "150", "0 to 100"},
		{"root.default.maximum-application-lifetime", "1h", "without a unit"},
		{"root.default.max-parallel-apps", "0", "nothing run"},
		{"root.default.queues", "x.y", "not a name"},
		{"root.default.queues", strings.Join(many, ","), "more than 10000 queues"},
		{"queue-mappings", "u:u1:defaultt", `did you mean "default"?`},
		{"queue-mappings", "u:u1:dev", "is a parent"},
		{"mapping-rule-format", "yaml", "legacy or json"},
		{"root.dev.maximum-allocation", "memory-mb=50%", "no amount of a resource"},
		{"root.dev.user-settings.u1.weight", "heavy", "a number such as"},
		{"root.default.state", "${" + prefix + "root.default.state}", "more than 20 substitutions"},
	} {
		_, err := Parse("c.xml", xmlOf(withTree(c.key, c.value)...))
		if err == nil || !strings.HasPrefix(err.Error(), "c.xml:8: "+prefix+c.key+": ") || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s=%.20s: %v, want %q", c.key, c.value, err, c.want)
		}
	}
}

func TestPolicies(t *testing.T) {
	tree := mustParse(t, withTree(
		"maximum-applications", "1000", "user-limit-factor", "2", "max-parallel-apps", "7",
		"user.max-parallel-apps", "3", "user.u.1.max-parallel-apps", "9",
		"root.dev.disable_preemption", "true", "root.dev.b.disable_preemption", "false",
		"root.dev.maximum-application-lifetime", "3600", "root.dev.a.default-application-lifetime", "60",
		"root.dev.a.ordering-policy", "fair", "root.dev.a.minimum-user-limit-percent", "20",
		"root.dev.a.default-application-priority", "5", "root.dev.a.max-parallel-apps", "2",
		"root.dev.b.user-limit-factor", "-1", "root.dev.b.maximum-applications", "4",
		"root.dev.default-node-label-expression", "x", "root.dev.b.accessible-node-labels", " ",
	)...).Tree
	for path, want := range map[string]queue.Policy{
		"root.default": {Order: queue.FIFO, MaxJobs: 750, MaxRunningJobs: 7, UserLimitFactor: 2 * resource.One},
		"root.dev.a": {
			Order: queue.Fair, DisablePreemption: true, DefaultPriority: 5, DefaultPartition: "x", MaxJobs: 50, MaxJobsPerUser: 20,
			MaxRunningJobs: 2, UserLimitFactor: 2 * resource.One, MinUserPercent: 20, Lifetime: time.Minute,
		},
		"root.dev.b": {Order: queue.FIFO, MaxJobs: 4, MaxRunningJobs: 7, Lifetime: time.Hour},
	} {
		if diff := cmp.Diff(want, tree.Lookup(path).Policy); diff != "" {
			t.Errorf("%s:\n%s", path, diff)
		}
	}
	if named, other := tree.MaxRunningJobsOf("u.1"), tree.MaxRunningJobsOf("u2"); named != 9 || other != 3 {
		t.Errorf("users may run %d and %d jobs, want 9 and 3", named, other)
	}
	plain := mustParse(t, withTree()...).Tree.Lookup("root.default").Policy
	if diff := cmp.Diff(queue.Policy{Order: queue.FIFO, UserLimitFactor: resource.One}, plain); diff != "" {
		t.Errorf("defaults:\n%s", diff)
	}
}

func TestAccessAndMappings(t *testing.T) {
	tree := mustParse(t, withTree(
		"root.acl_submit_applications", " ", "root.dev.acl_submit_applications", " devs",
		"root.dev.a.acl_submit_applications", "u1,u2 ops", "root.dev.acl_administer_queue", "boss",
		"root.dev.b.state", "stopped", "root.default.acl_submit_applications", "*",
		"root.default.auto-create-child-queue.enabled", "true",
		"queue-mappings", "u:u1:a, g:ops:dev.a, u:%user:default.%user",
	)...).Tree
	for _, c := range []struct {
		name string
		user queue.User
		path string
		err  error
	}{
		{"", queue.User{Name: "u1"}, "root.dev.a", nil},
		{"default", queue.User{Name: "u3", Groups: []string{"x", "ops"}}, "root.dev.a", nil},
		{"", queue.User{Name: "u.2"}, "root.default.u_dot_2", nil},
		{"a", queue.User{Name: "u3", Groups: []string{"devs"}}, "root.dev.a", nil},
		{"a", queue.User{Name: "boss"}, "root.dev.a", nil},
		{"a", queue.User{Name: "devs"}, "", queue.ErrForbidden},
		{"b", queue.User{Name: "boss"}, "", queue.ErrStopped},
	} {
		if q, err := tree.Route(c.name, c.user); !errors.Is(err, c.err) || err == nil && q.Path != c.path {
			t.Errorf("Route(%q, %v) = %v, %v, want %q, %v", c.name, c.user, q, err, c.path, c.err)
		}
	}
	boss := queue.User{Name: "boss"}
	if !tree.MayAdminister(tree.Lookup("root.dev.a"), boss) || tree.MayAdminister(tree.Lookup("root.default"), boss) {
		t.Error("boss should administer root.dev.a, and not root.default")
	}
}

// parseAmong reads files["c.xml"], which may include the others.
func parseAmong(files map[string]string) (*File, error) {
	read := func(path string) ([]byte, error) {
		if text, ok := files[path]; ok {
			return []byte(text), nil
		}
		return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	env := func(name string) (string, bool) {
		value, ok := map[string]string{"Q": "a", "EMPTY": ""}[name]
		return value, ok
	}
	return parse("c.xml", []byte(files["c.xml"]), read, env)
}

const queuesKey = prefix + "root.queues"

func listing(names string) string {
	return `<property name="` + queuesKey + `" value="` + names + `"/>`
}

func within(text string) string {
	return `<configuration xmlns:xi="http://www.w3.org/2001/XInclude">` + text + `</configuration>`
}

var documents = map[string]struct{ text, want string }{
	"attributes":  {within(listing("a")), "root.a"},
	"nested":      {within(within(listing("a"))), "root.a"},
	"laid out":    {within("<property><name>\r\n " + queuesKey + "\r\n</name><value>x</value><value><![CDATA[a]]><!-- , -->b</value></property>"), "root.ab"},
	"last wins":   {within(listing("a") + listing("b") + listing("")), "root.b"},
	"final":       {within("<property><name>" + queuesKey + "</name><value>a</value><final>true</final></property>" + listing("b")), "root.a"},
	"latin-1":     {`<?xml version="1.0" encoding="ISO-8859-1"?>` + within(listing("caf\xe9")), "root.café"},
	"utf-16":      {`<?xml version="1.0" encoding="UTF-16"?>` + within(listing("a")), "root.a"},
	"variables":   {within(`<property name="v" value="${env.Q}"/>` + listing("${v}${env.NO:-b}${env.EMPTY:-c}${env.EMPTY-d}")), "root.abc"},
	"include":     {within(`<xi:include href="sub/one.xml"><xi:fallback>` + listing("x") + `</xi:fallback></xi:include>`), "root.deep"},
	"fallback":    {within(`<xi:include href="no.xml"><xi:fallback>` + listing("x") + `</xi:fallback></xi:include>`), "root.x"},
	"missing":     {within("\n" + `<xi:include href="no.xml"/>`), "c.xml:2: include: open no.xml: file does not exist"},
	"bad include": {within(`<xi:include href="bad.xml"/>`), "bad.xml:2: malformed XML: unexpected EOF"},
	"cycle":       {within(`<xi:include href="c.xml"/>`), "c.xml:1: there are more than 100 includes, which is the limit: does a file include itself?"},
	"unclosed":    {"<configuration>\n<property>\n</configuration>", "c.xml:3: malformed XML: element <property> closed by </configuration>"},
	"trailing":    {within(listing("a")) + "\n<configuration/>", "c.xml:2: malformed XML: <configuration> follows the end of the document"},
	"empty":       {"", "c.xml:1: malformed XML: there is no <configuration> element"},
	"other kind":  {"<allocations/>", "c.xml:1: a capacity-scheduler.xml holds <configuration>, not <allocations>"},
	"no queues":   {within(""), "c.xml: there are no queues: " + queuesKey + " is not set"},
}

func TestDocuments(t *testing.T) {
	for name, c := range documents {
		file, err := parseAmong(map[string]string{
			"c.xml": c.text, "sub/one.xml": within(`<xi:include href="two.xml"/>`), "sub/two.xml": listing("deep"), "bad.xml": "<configuration>\n",
		})
		got := fmt.Sprint(err)
		if err == nil {
			got = file.Tree.Queues[1].Path
		}
		if got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range documents {
		f.Add(c.text, "50")
	}
	f.Add(string(xmlOf(withTree("queue-mappings", "u:%user:dev.%user", "root.dev.accessible-node-labels.x.capacity", "5")...)), "[memory=1Gi,vcores=5%]")
	f.Add(string(xmlOf(withTree(slices.Concat(creating, []string{"mapping-rule-format", "json", "mapping-rule-json", rules})...)...)), "1w")
	f.Fuzz(func(t *testing.T, text, capacity string) {
		for _, text := range []string{text, string(xmlOf(withTree("root.dev.capacity", capacity, "root.dev.a.maximum-capacity", capacity)...))} {
			file, err := parseAmong(map[string]string{"c.xml": text})
			if err != nil {
				if !strings.HasPrefix(err.Error(), "c.xml:") {
					t.Errorf("the error does not name the file: %v", err)
				}
				continue
			}
			for _, share := range file.Tree.Divide("", resource.Vector{resource.Memory: 1000, resource.GPU: 7 * resource.One}) {
				for name, amount := range share.Guarantee {
					if amount < 0 || amount > share.Limit[name] {
						t.Errorf("a share of %v", share)
					}
				}
			}
		}
	})
}
