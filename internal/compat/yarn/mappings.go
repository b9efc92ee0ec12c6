package yarn

import (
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
		return r.legacyMappings(tree)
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
		if err := tree.CheckMapping(m); errors.Is(err, queue.ErrUnknown) && r.anyCreates {
			r.warn(p, "%q is ignored, since that queue is not listed and cannot be created", item)
			continue
		} else if err != nil {
			r.fail(p, "%s: %v", item, err)
			return nil
		}
		mappings = append(mappings, m)
	}
	return mappings
}

// rule is one of the rules in YARN's JSON.
type rule struct {
	Type, Matches, Policy               string
	ParentQueue, CustomPlacement, Value string
	FallbackResult                      string
	Create                              *bool
}

func (r *reader) jsonMappings(tree *queue.Tree, format *property, file string) (mappings []queue.Mapping) {
	if legacy := r.get("queue-mappings"); legacy != nil && legacy.text() != "" {
		r.warn(legacy, "ignored, since mapping-rule-format is json")
	}
	inline, named := r.get("mapping-rule-json"), r.get("mapping-rule-json-file")
	p := cmp.Or(inline, named)
	if p == nil {
		r.warn(format, "there are no rules: set mapping-rule-json or mapping-rule-json-file")
		return nil
	}
	var parsed struct{ Rules []rule }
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
	if err != nil {
		r.fail(p, "%v", err)
		return nil
	}
	for i, rule := range parsed.Rules {
		m, err := rule.mapping()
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

func (r rule) mapping() (m queue.Mapping, err error) {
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
		m.Queue, m.Otherwise = queue.DefaultVariable, queue.ToRefusal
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
