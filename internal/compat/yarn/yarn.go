// Package yarn reads the capacity-scheduler.xml of Hadoop YARN as a tree of queues.
//
// [Parse] works in three steps. xml.go and expand.go read Hadoop's format into a flat list of
// properties. tree.go builds the queues from them, with capacity.go and vector.go for their shares,
// policy.go and sharing.go for their other settings, create.go for their templates, and mappings.go.
// Last, keys.go warns of each property that nothing has read.
package yarn

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

// prefix begins every key of the capacity scheduler.
const prefix = "yarn.scheduler.capacity."

// File is what a capacity-scheduler.xml says.
type File struct {
	Tree *queue.Tree
	// Warnings names what allot ignores, what it reads differently from YARN, and what is probably a
	// mistake. It includes the Tree's own warnings.
	Warnings []string

	path         string
	countsMemory bool // whether YARN would compare queues by memory alone
}

// Parse reads text, the content of the file at path. It also reads the files that text includes, and
// the environment variables that it names.
func Parse(path string, text []byte) (*File, error) {
	read := func(path string) ([]byte, error) { return textfile.Read(path, MaxFileSize) }
	return parse(path, text, read, os.LookupEnv)
}

func parse(path string, text []byte, read func(string) ([]byte, error), lookupEnv func(string) (string, bool)) (*File, error) {
	c := &configuration{byName: map[string]*property{}, read: read}
	if err := c.parse(path, text); err != nil {
		return nil, err
	}
	if err := c.expand(lookupEnv); err != nil {
		return nil, err
	}
	r := reader{configuration: c}
	tree, err := r.tree(path)
	if err != nil {
		return nil, err
	}
	calculator := r.get("resource-calculator")
	r.explainUnused(tree)
	return &File{
		Tree: tree, Warnings: slices.Concat(c.warnings, tree.Warnings()), path: path,
		countsMemory: calculator == nil || !strings.HasSuffix(calculator.text(), ".DominantResourceCalculator"),
	}, nil
}

// WarningsFor returns warnings of where the file does not fit a partition whose resources add up to
// total.
func (f *File) WarningsFor(partition string, total resource.Vector) []string {
	warnings := f.Tree.WarningsFor(partition, total)
	if f.countsMemory && slices.ContainsFunc(total.Names(), resource.Name.IsDevice) {
		warnings = append(warnings, f.path+": "+prefix+"resource-calculator: "+
			"allot counts every resource; with devices, YARN would not start unless this is DominantResourceCalculator")
	}
	return warnings
}

// get returns the scheduler's property with this key, or nil, and marks it as used.
func (c *configuration) get(key string) *property {
	p := c.byName[prefix+key]
	if p != nil {
		p.used = true
	}
	return p
}

func (c *configuration) warn(p *property, format string, args ...any) {
	c.warnAt(p.where, p.name+": "+fmt.Sprintf(format, args...))
}

func (c *configuration) warnAt(where, message string) {
	switch {
	case slices.Contains(c.warnings, where+": "+message): // a template's key is read for each queue that it serves
	case len(c.warnings) < queue.MaxWarnings:
		c.warnings = append(c.warnings, where+": "+message)
	case len(c.warnings) == queue.MaxWarnings:
		c.warnings = append(c.warnings, where+": further warnings are left out")
	}
}

func (p *property) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s: %s", p.where, p.name, fmt.Sprintf(format, args...))
}

func (p *property) text() string { return strings.TrimSpace(p.value) }

// splitList returns the items of a comma-separated list that are not empty, and never nil.
func splitList(text string) []string {
	items := []string{}
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}
