package option

import (
	"errors"
	"slices"
	"strings"
)

// Export says which of the caller's variables a job or a step gets. The zero value is all of them.
type Export struct {
	Text     string   // as it was typed
	Only     bool     // only those that are named, and Slurm's own
	Settings []string // NAME for the caller's value, or NAME=VALUE
}

// ParseExport reads ALL, NONE, NIL or [ALL,]NAME[=VALUE],... A comma within quotes belongs to its value.
func ParseExport(text string) (Export, error) {
	export := Export{Text: text, Only: true}
	for _, item := range splitOutsideQuotes(text) {
		switch strings.ToUpper(item) {
		case "ALL":
			export.Only = false
		case "NONE", "NIL", "":
		default:
			if item[0] == '=' {
				return Export{}, errors.New("a variable has no name")
			}
			export.Settings = append(export.Settings, item)
		}
	}
	return export, nil
}

// splitOutsideQuotes splits text at commas, and takes off the quotes around a whole item.
func splitOutsideQuotes(text string) (items []string) {
	var quote byte
	start := 0
	for i := range len(text) + 1 {
		switch {
		case i == len(text) || text[i] == ',' && quote == 0:
			item := strings.TrimLeft(text[start:i], " ")
			if len(item) > 1 && (item[0] == '"' || item[0] == '\'') && item[len(item)-1] == item[0] {
				item = item[1 : len(item)-1]
			}
			items, start = append(items, item), i+1
		case text[i] == quote:
			quote = 0
		case quote == 0 && (text[i] == '"' || text[i] == '\''):
			quote = text[i]
		}
	}
	return items
}

// Apply returns the part of environ that is exported, followed by the variables that e sets.
func (e Export) Apply(environ []string) []string {
	exported := slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		isSet := slices.ContainsFunc(e.Settings, func(setting string) bool { return strings.HasPrefix(setting, name+"=") })
		return isSet || e.Only && !strings.HasPrefix(name, "SLURM_") && !slices.Contains(e.Settings, name)
	})
	for _, setting := range e.Settings {
		if strings.Contains(setting, "=") {
			exported = append(exported, setting)
		}
	}
	return exported
}

// ApplyToStep is Apply for srun. There, as in Slurm, ALL keeps the caller's values. So a step sees what a
// script has made of a variable that its job's --export had set.
func (e Export) ApplyToStep(environ []string) []string {
	e.Settings = slices.DeleteFunc(slices.Clone(e.Settings), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return !e.Only && slices.ContainsFunc(environ, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	})
	return e.Apply(environ)
}
