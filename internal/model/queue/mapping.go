package queue

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Mapping chooses the queue for the jobs of one user, of one group, or with one name.
type Mapping struct {
	User    string // or Anyone
	Group   string
	JobName string

	// It does one of these three. A queue is written as for Route, and any part of it may be a variable.
	Queue   string
	Default string // changes what %default means for the mappings that follow
	Refuse  bool

	NoCreate  bool     // Queue must exist already
	Otherwise Fallback // if Queue is no leaf
	Where     string   // "file:line", for messages; may be empty
}

// Fallback is what becomes of a job whose mapping leads to no leaf.
type Fallback uint8

// The fallbacks.
const (
	ToDefault Fallback = iota
	ToNextMapping
	ToRefusal
)

// Fallbacks holds the values of a mapping's key otherwise, indexed by Fallback.
var Fallbacks = []string{ToDefault: "default", ToNextMapping: "next", ToRefusal: "refuse"}

// The variables of a mapping's queue. They have YARN's names.
const (
	UserVariable           = "%user"
	PrimaryGroupVariable   = "%primary_group"
	SecondaryGroupVariable = "%secondary_group"
	JobNameVariable        = "%application"
	SpecifiedVariable      = "%specified" // the queue that the job names
	DefaultVariable        = "%default"
)

var variables = []string{UserVariable, PrimaryGroupVariable, SecondaryGroupVariable, JobNameVariable, SpecifiedVariable, DefaultVariable}

// CheckMapping reports why the tree could not follow m.
func (t *Tree) CheckMapping(m Mapping) error {
	one := func(set ...bool) bool { return len(slices.DeleteFunc(set, func(is bool) bool { return !is })) == 1 }
	if !one(m.User != "", m.Group != "", m.JobName != "") || !one(m.Queue != "", m.Default != "", m.Refuse) {
		return errors.New("a mapping names one user, one group or one job, and has one of queue, default and refuse")
	}
	target := cmp.Or(m.Queue, m.Default)
	for part := range strings.SplitSeq(target, ".") {
		if strings.Contains(part, "%") && !slices.Contains(variables, part) {
			return fmt.Errorf("%q is none of %s", part, strings.Join(variables, ", "))
		}
	}
	var err error
	if fixed, _, variable := strings.Cut(target, "%"); fixed != "" && variable {
		stem := strings.TrimSuffix(fixed, ".")
		if t.creatable(stem+"."+DefaultName) == nil {
			_, err = t.Find(stem)
		}
	} else if fixed != "" {
		_, err = t.leaf(target)
	}
	return err
}

func (m *Mapping) matches(user User, jobName string) bool {
	return m.User == Anyone || m.User != "" && m.User == user.Name ||
		m.Group != "" && slices.Contains(user.Groups, m.Group) || m.JobName != "" && m.JobName == jobName
}

// followMappings returns the name of the queue for a job that names specified. That is empty for the usual
// queue.
func (t *Tree) followMappings(specified string, user User, jobName string) (name string, err error) {
	part := strings.NewReplacer(".", "_dot_").Replace
	values := map[string]string{UserVariable: part(user.Name), JobNameVariable: part(jobName)}
	if specified != DefaultName {
		values[SpecifiedVariable] = specified
	}
	var secondaries []string
	if len(user.Groups) > 0 {
		values[PrimaryGroupVariable], secondaries = part(user.Groups[0]), user.Groups[1:]
	}
	// find tries each secondary group that some queue is named after.
	find := func(target string, create bool) *Queue {
		for _, group := range append(slices.Clone(secondaries), "") {
			values[SecondaryGroupVariable] = part(group)
			if group != "" && len(t.byName[part(group)]) == 0 {
				continue
			}
			q, err := t.leaf(expand(target, values))
			if err == nil && (create || t.byPath[q.Path] != nil) {
				return q
			}
		}
		return nil
	}
	values[DefaultVariable] = DefaultName
	byDefault := ""
	for _, m := range t.options.Mappings {
		if !m.matches(user, jobName) {
			continue
		}
		switch q := find(cmp.Or(m.Queue, m.Default), !m.NoCreate); {
		case q != nil && m.Default != "":
			byDefault, values[DefaultVariable] = q.Path, q.Path
		case q != nil:
			return q.Path, nil
		case m.Refuse || m.Otherwise == ToRefusal:
			return "", fmt.Errorf("the job is %w by a queue mapping", ErrForbidden)
		case m.Default == "" && m.Otherwise == ToDefault:
			return byDefault, nil
		}
	}
	return specified, nil
}

// expand replaces the variables in a queue's name.
func expand(target string, values map[string]string) string {
	parts := strings.Split(target, ".")
	for i, part := range parts {
		if strings.HasPrefix(part, "%") {
			parts[i] = values[part]
		}
	}
	return strings.Join(parts, ".")
}
