package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/model/job"
)

// stageDraft is a stage that is being read. It starts as a copy of the job's
// defaults, so readers replace its maps and slices, and never change them.
type stageDraft struct {
	job.Stage

	reader    *jobReader
	at        value
	given     fields   // of every layer so far
	roles     value    // unread until the command and resources that roles inherit are known
	roleGiven []fields // parallel to Roles
}

// apply lays the fields of a file over s.
func (s *stageDraft) apply(layer fields) {
	if layer.has("roles") || slices.ContainsFunc(sweepKeys, layer.has) {
		s.Sweep = job.Sweep{}
	}
	if layer.has("roles") {
		s.Gang = true
	}
	s.read(layer)
}

func (s *stageDraft) read(layer fields) {
	s.given = slices.Concat(s.given, layer)
	for _, field := range layer {
		if read := jobKeysByName[field.key].stage; read != nil {
			read(s, field)
		}
	}
}

// finish lays the flags over s, all but --matrix.
func (s *stageDraft) finish(flags fields) {
	if s.roles.node != nil {
		s.readRoles()
	}
	// A matrix or lines stay, so that their placeholders never lose their values.
	if slices.ContainsFunc(sweepKeys, flags.has) {
		s.Sweep.Count, s.Sweep.Array = 0, job.Array{}
	}
	s.read(flags)
	if len(s.Roles) > 0 {
		for i := range s.Roles {
			if s.Roles[i].Command == nil || flags.has("command") {
				s.Roles[i].Command = s.Command
			}
		}
		s.Command, s.Resources = nil, job.DefaultRequest()
	}
}

func (s *stageDraft) readRoles() {
	if len(s.roles.items()) == 0 {
		s.roles.failf("roles is empty")
	}
	for _, item := range s.roles.list() {
		role := job.Role{Tasks: 1, Resources: s.Resources}
		given := item.fields(s.reader.grammar.role)
		for _, field := range given {
			switch field.key {
			case "name":
				role.Name = field.word()
			case "command":
				role.Command = readCommand(field)
			case "tasks":
				role.Tasks = parsed(field, parseTasks)
			case "resources":
				role.Resources = readRequest(job.DefaultRequest(), field)
			case "leader":
				role.Leader = field.boolean()
			case "restart":
				role.RestartAlone = parsed(field, parseRestart)
			}
		}
		if !given.has("name") {
			item.failf("a role needs a name")
		}
		s.Roles, s.roleGiven = append(s.Roles, role), append(s.roleGiven, given)
	}
}

func parseRestart(text string) (alone bool, err error) {
	switch strings.ToLower(text) {
	case "alone":
		return true, nil
	case "gang":
		return false, nil
	}
	return false, fmt.Errorf("%q is not a way to restart: choose alone or gang", text)
}

// readResources reads a whole request from a file, or changes the named
// resources for a flag.
func (s *stageDraft) readResources(v value) {
	if v.flag == "" {
		s.Resources = job.DefaultRequest()
	}
	s.Resources = readRequest(s.Resources, v)
	for i := range s.Roles {
		s.Roles[i].Resources = readRequest(s.Roles[i].Resources, v)
	}
}

const shellSyntax = "|&;<>()$`\\\"'*?~=#\n"

func readCommand(v value) []string {
	if v.node.Kind == yaml.ScalarNode {
		if line := strings.TrimSpace(v.node.Value); strings.ContainsAny(line, shellSyntax+" \t") {
			v.failf("command is a list of arguments, since allot uses no shell: write command: %s", asArguments(line))
			return nil
		}
	}
	var command []string
	for _, item := range v.items() {
		argument, _ := item.text()
		command = append(command, argument)
	}
	return command
}

// asArguments returns the YAML list that does what a shell would with line.
func asArguments(line string) string {
	arguments := strings.Fields(line)
	if strings.ContainsAny(strings.ReplaceAll(line, "=", ""), shellSyntax) || strings.Contains(arguments[0], "=") {
		arguments = []string{"sh", "-c", line}
	}
	for i, argument := range arguments {
		if strings.ContainsAny(argument, shellSyntax+" \t{}[],:!@%") {
			arguments[i] = strconv.Quote(argument)
		}
	}
	return "[" + strings.Join(arguments, ", ") + "]"
}

// mergeTexts returns base with the entries of a mapping laid over it. null takes one out.
func mergeTexts(base map[string]string, v value) map[string]string {
	merged := maps.Clone(base)
	for _, entry := range v.entries() {
		if merged == nil {
			merged = map[string]string{}
		}
		merged[entry.key], _ = entry.text()
		if isNull(entry.node) {
			delete(merged, entry.key)
		}
	}
	return merged
}
