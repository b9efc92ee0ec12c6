package request

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/compat/slurm/site"
)

// maxConstraintBytes bounds the depth of an expression too.
const maxConstraintBytes = 4 << 10

// term is a feature, or some terms of which a node must meet all or any.
type term struct {
	feature string
	meaning *allotv1.SiteName // of the feature, once it is resolved

	terms   []*term
	any     bool
	alike   bool // all nodes must meet the same one of the terms
	negated bool
}

// parseConstraint reads features joined by & or a comma, and by |. As in Slurm, the two bind alike, from
// the left. Brackets group, and ! negates.
func parseConstraint(text string) (*term, error) {
	switch {
	case len(text) > maxConstraintBytes:
		return nil, errors.New("it is longer than the limit of 4 KiB")
	case strings.Contains(text, "*"):
		return nil, errors.New("not supported: a count of nodes for a feature; all nodes of a job meet one constraint")
	}
	t, rest := parseTerms(strings.Join(strings.Fields(text), ""))
	if t == nil || rest != "" {
		return nil, fmt.Errorf("%q is not an expression such as a100, a100|h100 or (a100|h100)&ib", text)
	}
	return t, nil
}

// parseTerms returns the expression at the start of text, or nil if that is malformed.
func parseTerms(text string) (t *term, rest string) {
	t, rest = parseTerm(text)
	for own := false; t != nil && rest != "" && strings.ContainsAny(rest[:1], "&,|"); own = true {
		isAny := rest[0] == '|'
		var next *term
		next, rest = parseTerm(rest[1:])
		switch {
		case next == nil:
			return nil, ""
		case own && t.any == isAny:
			t.terms = append(t.terms, next)
		default:
			t = &term{terms: []*term{t, next}, any: isAny}
		}
	}
	return t, rest
}

func parseTerm(text string) (t *term, rest string) {
	end := strings.IndexAny(text+"&", "&,|!()[]")
	switch {
	case end > 0:
		return &term{feature: text[:end]}, text[end:]
	case strings.HasPrefix(text, "!"):
		t, rest = parseTerm(text[1:])
		if t != nil {
			t.negated = !t.negated
		}
		return t, rest
	case strings.HasPrefix(text, "("), strings.HasPrefix(text, "["):
		t, rest = parseTerms(text[1:])
		rest, closed := strings.CutPrefix(rest, map[byte]string{'(': ")", '[': "]"}[text[0]])
		if t != nil && closed {
			t.alike = t.any && (t.alike || text[0] == '[')
			return t, rest
		}
	}
	return nil, ""
}

// resolve finds what the features mean, and returns t without those that mean nothing here, or nil if
// none is left. unknown lists those that the job cannot do without.
func (t *term) resolve(s *allotv1.GetSiteResponse) (_ *term, unknown []string) {
	if t.feature != "" {
		t.meaning = site.Feature(s, t.feature)
		switch {
		case t.meaning != nil:
			return t, nil
		case t.negated:
			return nil, nil
		}
		return nil, []string{t.feature}
	}
	var kept []*term
	for _, sub := range t.terms {
		sub, missing := sub.resolve(s)
		if sub != nil {
			kept = append(kept, sub)
		}
		unknown = append(unknown, missing...)
	}
	t.terms = kept
	switch {
	case len(kept) == 0:
		return nil, unknown
	case t.any:
		return t, nil
	}
	return t, unknown
}

func (t *term) meets(n *allotv1.Node) bool {
	var met bool
	switch {
	case t.feature != "":
		met = site.HasLabels(n, t.meaning.GetRequire()) && (len(t.meaning.GetGpuModels()) == 0 || site.CountGPUs(n, t.meaning.GetGpuModels()) > 0)
	case t.any:
		met = slices.ContainsFunc(t.terms, func(sub *term) bool { return sub.meets(n) })
	default:
		met = !slices.ContainsFunc(t.terms, func(sub *term) bool { return !sub.meets(n) })
	}
	return met != t.negated
}

// models returns the GPU models of which t allows any, or nil if it says something else.
func (t *term) models() (models []string) {
	switch {
	case t.negated || len(t.meaning.GetRequire()) > 0:
		return nil
	case t.feature != "":
		return t.meaning.GetGpuModels()
	case !t.any && len(t.terms) > 1:
		return nil
	}
	for _, sub := range t.terms {
		if sub.models() == nil {
			return nil
		}
		models = append(models, sub.models()...)
	}
	return models
}

func (b *builder) resolveConstraint() error {
	if b.Constraint == "" {
		return nil
	}
	whole, err := parseConstraint(b.Constraint)
	if err != nil {
		return err
	}
	whole, unknown := whole.resolve(b.Site)
	b.apply("--constraint", strings.Join(unknown, ","), nil)
	if whole == nil {
		return nil
	}
	byName := !b.constrain(whole)
	if len(b.candidates) == 0 {
		return fmt.Errorf("no node that the job may use has %s", b.Constraint)
	}
	if byName {
		b.stage.Nodes = nil
		for _, n := range b.candidates {
			if n.GetName() != "" {
				b.stage.Nodes = append(b.stage.Nodes, n.GetName())
			}
		}
		if len(b.stage.Nodes) == 0 {
			return errors.New("not supported: a pool's workers can be chosen by labels joined with &, and by GPU models joined with |")
		}
	}
	return nil
}

// constrain keeps the candidates that meet t. It reports whether the stage's labels and GPU models now say
// as much; otherwise the stage must list its nodes.
func (b *builder) constrain(t *term) (said bool) {
	if t.alike && !t.negated && b.Nodes > 1 {
		t = slices.MaxFunc(t.terms, func(x, y *term) int { return b.count(x.meets) - b.count(y.meets) })
	}
	b.keep(t.meets)
	switch {
	case t.models() != nil && b.stage.GPUModels == nil && b.asksForGPUs():
		b.stage.GPUModels = t.models()
		return true
	case t.negated || t.any && len(t.terms) > 1:
		return false
	case t.feature != "":
		b.require(t.meaning.GetRequire())
		return len(t.meaning.GetGpuModels()) == 0
	}
	said = true
	for _, sub := range t.terms {
		said = b.constrain(sub) && said
	}
	return said
}

// count returns how many candidates suit. A pool counts as all the workers that it may have.
func (b *builder) count(suits func(*allotv1.Node) bool) (nodes int) {
	for _, n := range b.candidates {
		switch {
		case !suits(n):
		case n.GetName() == "":
			nodes += int(b.Site.GetPoolSizes()[n.GetPool()])
		case n.GetPool() == "":
			nodes++
		}
	}
	return nodes
}
