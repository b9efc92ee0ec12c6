package api

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/store"
)

// freePhrase matches "free", "4 free", "0.5 gpu free", "1/3 free", "16 free cpus", "64gi free" and "free>=4".
var freePhrase = sync.OnceValue(func() *regexp.Regexp {
	const amount, unit = `(\d{1,9}(?:[./]\d{1,9})?|\.\d{1,9})`, `(gpus?|cpus?|gi?b?)`
	return regexp.MustCompile(`(?:^|\s)(?:` + amount + `\s*)?(?:` + unit + `\s+)?free(?:\s*(?:>=|[:=])\s*` + amount + `)?(?:\s*` + unit + `)?(?:\s|$)`)
})

// few is an amount that could be a node's GPUs. A larger number is more likely a model, as in "free 4090".
const few = `(\d\d?(?:[./]\d{1,9})?|\.\d{1,9})`

var (
	amountLast   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(^|\s)free\s+` + few + `(\s|$)`) })
	modelBetween = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(^|\s)` + few + `x?\s+([a-z]+\d\S*)\s+(?:gpus?\s+)?free(\s|$)`)
	})
)

// rephrase turns "free 2" and "4x h100 free" into what freePhrase reads. Where several things are to be
// free, it is not clear which of them an amount belongs to, so such a text stays as it is.
func rephrase(text string) string {
	if strings.Count(text, "free") != 1 {
		return text
	}
	text = modelBetween().ReplaceAllString(text, "$1$3 $2 free$4")
	return amountLast().ReplaceAllString(text, "${1}free:$2$3")
}

// nodeSearch is what GetOverviewRequest.search asks for. A node must meet all of it.
type nodeSearch struct {
	terms []store.SearchTerm

	gpus   float64 // whole GPUs or, below one, a part of one
	cpus   float64
	memory float64 // in GiB
}

func parseNodeSearch(text string) (search nodeSearch) {
	const anything = 1e-6
	text = rephrase(store.FoldSearch(text))
	for range 3 { // once for each thing that can be free
		at := freePhrase().FindStringIndex(text)
		if at == nil {
			break
		}
		phrase := freePhrase().FindStringSubmatch(text)
		text = text[:at[0]] + " " + text[at[1]:]
		amount, err := resource.ParseAmount(cmp.Or(phrase[1], phrase[3], "0"))
		if err != nil {
			amount = resource.MaxAmount // which no node has
		}
		wanted := &search.memory
		switch unit := cmp.Or(phrase[2], phrase[4], "gpu"); strings.TrimSuffix(unit, "s") {
		case "gpu":
			wanted = &search.gpus
		case "cpu":
			wanted = &search.cpus
		}
		*wanted = max(*wanted, amount.Float(), anything)
	}
	search.terms = store.SearchTerms(text)
	return search
}

// runningJobs has, for each node, the jobs that run there with their folded names and owners.
type runningJobs map[string]map[job.ID]string

// matches reports whether a node meets the search, for a user who has this access to it.
func (s *nodeSearch) matches(node *state.NodeStatus, jobs map[job.ID]string, user access) bool {
	for _, term := range s.terms {
		if _, runs := jobs[term.Job]; !runs && !mentions(node, jobs, term.Text) {
			return false
		}
	}
	if s.gpus == 0 && s.cpus == 0 && s.memory == 0 {
		return true
	}
	return node.State == state.NodeReady && user.keptFor(node, nil) == "" &&
		node.FreeCPUs.Float() >= s.cpus && float64(node.FreeMemory) >= s.memory*1024 && s.hasFreeGPUs(node, user)
}

// mentions reports whether folded text is one of a node's labels, or is part of anything else that describes it.
func mentions(node *state.NodeStatus, jobs map[job.ID]string, text string) bool {
	if text == "" {
		return false
	}
	has := func(word string) bool { return strings.Contains(store.Fold(word), text) }
	for name, value := range node.Labels {
		if has(name) || has(value) || store.Fold(name+"="+value) == text {
			return true
		}
	}
	for _, words := range jobs {
		if strings.Contains(words, text) {
			return true
		}
	}
	return slices.ContainsFunc([]string{node.Name, node.Partition, node.Pool, string(node.State)}, has) || slices.ContainsFunc(node.Users, has) ||
		slices.ContainsFunc(node.Devices, func(d state.DeviceStatus) bool { return has(d.Model) })
}

// hasFreeGPUs counts only the GPUs of the model that the search names, if it names one.
func (s *nodeSearch) hasFreeGPUs(node *state.NodeStatus, user access) bool {
	gpus := slices.DeleteFunc(slices.Clone(node.Devices), func(d state.DeviceStatus) bool { return d.Name != resource.GPU })
	for _, term := range s.terms {
		otherModel := func(d state.DeviceStatus) bool { return !strings.Contains(store.Fold(d.Model), term.Text) }
		if named := slices.DeleteFunc(slices.Clone(gpus), otherModel); len(named) > 0 {
			gpus = named
		}
	}
	var enough float64
	for i := range gpus {
		if unused, _ := unusedOf(&gpus[i]); unused.Float() >= min(s.gpus, 1) && user.availabilityOf(node, &gpus[i]) == free {
			enough++
		}
	}
	return enough >= s.gpus
}
