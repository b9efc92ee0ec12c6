package store

import (
	"strconv"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
)

// maxSearchTerms bounds the statements that searches have prepared. Words past it count as one term.
const maxSearchTerms = 8

var (
	likeEscapes = strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`)
	// jobNumber matches "17" and "#17", and a task of that job, as "17.3" or "17.train.3".
	jobNumber = lazy.Regexp(`^#?(\d{1,18})(?:\..*)?$`)
	jobPhrase = lazy.Regexp(`(^|\s)job\s+#?(\d+)(\s|$)`)
)

// Fold returns text in the form in which searches compare it, where letter case does not matter. The
// databases cannot be left to do that, since they may know only the case of ASCII letters.
func Fold(text string) string { return strings.ToLower(strings.ToUpper(text)) }

// searchText returns what a job is found by, beside its number and its queue.
func searchText(name, owner string) string { return Fold(name + "\n" + owner) }

// SearchTerm is one of the words of a search, all of which must match.
type SearchTerm struct {
	Text string // folded; empty if only Job can match, as for "#17" and "job 17"
	Job  job.ID // the job that it may name; zero for none
}

// FoldSearch folds what a user has typed, and writes "job 17" as the one word "#17".
func FoldSearch(search string) string { return jobPhrase().ReplaceAllString(Fold(search), " #$2 ") }

// SearchTerms splits what a user has typed.
func SearchTerms(search string) (terms []SearchTerm) {
	words := strings.Fields(FoldSearch(search))
	if len(words) > maxSearchTerms {
		words = append(words[:maxSearchTerms-1], strings.Join(words[maxSearchTerms-1:], " "))
	}
	for _, word := range words {
		term := SearchTerm{Text: word}
		if number := jobNumber().FindStringSubmatch(word); number != nil {
			id, _ := strconv.ParseInt(number[1], 10, 64) // 18 digits always fit
			term.Job = job.ID(id)
			if word[0] == '#' {
				term.Text = ""
			}
		}
		terms = append(terms, term)
	}
	return terms
}

// addSearch keeps the jobs that each term names by number, by a part of their name or owner, or by
// whole steps of their queue's path.
func (c *conditions) addSearch(terms []SearchTerm) {
	for _, term := range terms {
		if term.Text == "" {
			c.add("id = $%d", term.Job)
		}
	}
	for _, term := range terms {
		if term.Text != "" {
			text := likeEscapes.Replace(term.Text)
			steps := strings.TrimPrefix(strings.Trim(strings.ReplaceAll(text, "/", "."), "."), queue.RootName+".")
			c.add(`(id = $%d OR search_text LIKE $%d ESCAPE '\' OR lower(queue) || '.' LIKE $%d ESCAPE '\')`, term.Job, "%"+text+"%", "%."+steps+".%")
		}
	}
}

// SearchTexts returns the folded name and owner of each of the jobs that exists.
func (r Reader) SearchTexts(ids []job.ID) (map[job.ID]string, error) {
	return jobColumn[string](r, "search_text", ids)
}

// PartitionFilter selects the jobs that have a stage in one partition.
type PartitionFilter struct {
	Name string // empty for the default partition
	// Defaults has, by a queue's path, the partition of its stages that name none, unless that is the default one.
	Defaults map[string]string
}

func (c *conditions) addPartition(filter *PartitionFilter) {
	// The paths go in as one text, so that there is one statement to prepare however many they are.
	var paths strings.Builder
	for path, partition := range filter.Defaults {
		if filter.Name == "" || partition == filter.Name {
			paths.WriteString(" " + path + " ")
		}
	}
	const (
		unlisted = "replace($%[2]d, ' ' || queue || ' ', '') = $%[2]d"
		hasStage = "EXISTS (SELECT 1 FROM stages WHERE job = jobs.id AND "
	)
	if filter.Name == "" {
		c.add(hasStage+"partition_name = $%[1]d) AND "+unlisted, filter.Name, paths.String())
	} else {
		c.add(hasStage+"(partition_name = $%[1]d OR partition_name = '' AND NOT "+unlisted+"))", filter.Name, paths.String())
	}
}
