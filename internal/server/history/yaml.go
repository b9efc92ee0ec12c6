package history

import (
	"slices"

	"go.yaml.in/yaml/v4"
)

// lines is a list that YAML shows with each item on a line.
type lines[T any] []T

func (l lines[T]) MarshalYAML() (any, error) {
	var list yaml.Node
	err := list.Encode([]T(l))
	for _, item := range list.Content {
		item.Style = yaml.FlowStyle
	}
	return &list, err
}

// names is a list that YAML shows on one line.
type names []string

func (n names) MarshalYAML() (any, error) {
	var list yaml.Node
	err := list.Encode([]string(n))
	list.Style = yaml.FlowStyle
	return &list, err
}

// texts is a list that YAML shows as its item, if it has only one.
type texts []string

func (t texts) MarshalYAML() (any, error) {
	if len(t) == 1 {
		return t[0], nil
	}
	return []string(t), nil
}

// plain is a number that is written exactly, and without quotes.
type plain string

func (p plain) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: string(p)}, nil
}

// formatAll returns the text of each item, or of one if they are all the same.
func formatAll[T comparable](items []T, format func(T) string) texts {
	if !slices.ContainsFunc(items, func(item T) bool { return item != items[0] }) {
		items = items[:min(len(items), 1)]
	}
	var all texts
	for _, item := range items {
		all = append(all, format(item))
	}
	return all
}
