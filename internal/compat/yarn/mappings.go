package yarn

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/allot/allot/internal/model/queue"
)

// mappings reads the rules that choose a job's queue, whose fixed targets must be in the tree. file is the
// path of the XML.
func (r *reader) mappings(tree *queue.Tree, file string) []queue.Mapping {
	switch format := r.get("mapping-rule-format"); {
	case format == nil || strings.EqualFold(format.text(), "legacy"):
		return append(r.legacyMappings(tree), r.applicationMappings(tree)...)
	case strings.EqualFold(format.text(), "json"):
		return r.jsonMappings(tree, format, file)
	default:
		r.fail(format, "write legacy or json, not %q", format.text())
		return nil
	}
}

func (r *reader) legacyMappings(tree *queue.Tree) (mappings []queue.Mapping) {
	p := r.get("queue-mappings")
	if p == nil {
		return nil
	}
	for _, item := range splitList(p.value) {
		parts := strings.Split(strings.Join(strings.Fields(item), ""), ":")
		if len(parts) != 3 || parts[0] != "u" && parts[0] != "g" {
			r.warn(p, "%q is ignored: write u:USER:QUEUE or g:GROUP:QUEUE", item)
			continue
		}
		m := queue.Mapping{Queue: parts[2]}
		switch {
		case parts[0] == "g":
			m.Group = parts[1]
		case parts[1] == queue.UserVariable:
			m.User = queue.Anyone
		default:
			m.User = parts[1]
		}
		if r.follows(tree, m, p, item) {
			mappings = append(mappings, m)
		}
	}
	return mappings
}

// applicationMappingsKey lists mappings by a job's name. Unlike the scheduler's other keys, it lacks the prefix.
const applicationMappingsKey = "yarn.scheduler.queue-placement-rules.app-name"

func (r *reader) applicationMappings(tree *queue.Tree) (mappings []queue.Mapping) {
	p := r.byName[applicationMappingsKey]
	if p == nil {
		return nil
	}
	p.used = true
	for _, item := range splitList(p.value) {
		name, target, found := strings.Cut(item, ":")
		m := queue.Mapping{JobName: strings.TrimSpace(name), Queue: strings.TrimSpace(target)}
		if m.JobName == queue.JobNameVariable {
			m.JobName, m.User = "", queue.Anyone
		}
		if !found {
			r.warn(p, "%q is ignored: write NAME:QUEUE", item)
		} else if r.follows(tree, m, p, item) {
			mappings = append(mappings, m)
		}
	}
	return mappings
}

// follows reports whether the tree can follow m, which is an item of p. If not, it warns or fails.
func (r *reader) follows(tree *queue.Tree, m queue.Mapping, p *property, item string) bool {
	err := tree.CheckMapping(m)
	if errors.Is(err, queue.ErrUnknown) && r.anyCreates {
		r.warn(p, "%q is ignored, since that queue is not listed and cannot be created", item)
	} else if err != nil {
		r.fail(p, "%s: %v", item, err)
	}
	return err == nil
}

// rule is one of the rules in YARN's JSON.
type rule struct {
	Type, Matches, Policy               string
	ParentQueue, CustomPlacement, Value string
	FallbackResult                      string
	Create                              *bool
}

func (r *reader) jsonMappings(tree *queue.Tree, format *property, file string) (mappings []queue.Mapping) {
	for _, legacy := range []*property{r.get("queue-mappings"), r.byName[applicationMappingsKey]} {
		if legacy != nil && legacy.text() != "" {
			legacy.used = true
			r.warn(legacy, "ignored, since mapping-rule-format is json")
		}
	}
	inline, named := r.get("mapping-rule-json"), r.get("mapping-rule-json-file")
	p := cmp.Or(inline, named)
	if p == nil {
		r.warn(format, "there are no rules: set mapping-rule-json or mapping-rule-json-file")
		return nil
	}
	var parsed struct{ Rules []json.RawMessage }
	text, err := []byte(p.value), error(nil)
	if path := p.text(); p == named && filepath.IsAbs(path) {
		text, err = r.read(path)
	} else if p == named {
		text, err = r.read(filepath.Join(filepath.Dir(file), path))
	} else if named != nil {
		r.warn(named, "ignored, since mapping-rule-json is set")
	}
	if err == nil {
		err = json.Unmarshal(text, &parsed)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		err = fmt.Errorf("line %d of the rules is not valid JSON: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	if err != nil {
		r.fail(p, "%v", err)
		return nil
	}
	if len(parsed.Rules) == 0 {
		r.warn(p, `there are no rules: write {"rules": [...]}`)
	}
	for i, written := range parsed.Rules {
		m, err := parseRule(written)
		if err := cmp.Or(err, tree.CheckMapping(m)); err != nil {
			r.fail(p, "rule %d: %v", i+1, err)
			return nil
		}
		mappings = append(mappings, m)
	}
	return mappings
}

// placements are the policies that name a queue below a rule's parentQueue, in lower case.
var placements = map[string]string{
	"user":               queue.UserVariable,
	"primarygroup":       queue.PrimaryGroupVariable,
	"primarygroupuser":   queue.PrimaryGroupVariable + "." + queue.UserVariable,
	"secondarygroup":     queue.SecondaryGroupVariable,
	"secondarygroupuser": queue.SecondaryGroupVariable + "." + queue.UserVariable,
	"applicationname":    queue.JobNameVariable,
}

var fallbacks = map[string]queue.Fallback{"": queue.ToNextMapping, "skip": queue.ToNextMapping, "placedefault": queue.ToDefault, "reject": queue.ToRefusal}

// parseRule refuses a key that it does not know, since a misspelt one would send jobs elsewhere.
func parseRule(text []byte) (m queue.Mapping, err error) {
	var r rule
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		return m, err
	}
	switch kind := strings.ToLower(r.Type); {
	case r.Matches == "":
		return m, errors.New("matches is missing")
	case kind == "user" && r.Matches == queue.UserVariable, kind == "application" && (r.Matches == queue.Anyone || r.Matches == queue.JobNameVariable):
		m.User = queue.Anyone
	case kind == "user":
		m.User = r.Matches
	case kind == "application":
		m.JobName = r.Matches
	case kind != "group":
		return m, fmt.Errorf("its type is user, group or application, not %q", r.Type)
	case r.Matches == queue.Anyone:
		return m, errors.New("a group cannot be *")
	default:
		m.Group = r.Matches
	}
	otherwise, known := fallbacks[strings.ToLower(r.FallbackResult)]
	if !known {
		return m, fmt.Errorf("its fallbackResult is skip, placeDefault or reject, not %q", r.FallbackResult)
	}
	m.Otherwise, m.NoCreate = otherwise, r.Create != nil && !*r.Create
	switch policy := strings.ToLower(r.Policy); {
	case policy == "reject":
		m.Refuse = true
	case policy == "specified":
		m.Queue = queue.SpecifiedVariable
	case policy == "defaultqueue":
		m.Queue = queue.DefaultVariable
	case policy == "custom" && r.CustomPlacement == "", policy == "setdefaultqueue" && r.Value == "":
		return m, errors.New("custom needs a customPlacement, and setDefaultQueue a value")
	case policy == "custom":
		m.Queue = r.CustomPlacement
	case policy == "setdefaultqueue":
		m.Default, m.Otherwise = r.Value, queue.ToNextMapping
	case placements[policy] == "":
		return m, fmt.Errorf("%q is no policy of YARN's", r.Policy)
	default:
		m.Queue = strings.TrimPrefix(r.ParentQueue+"."+placements[policy], ".")
	}
	return m, nil
}
