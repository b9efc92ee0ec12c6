package jobfile

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

// StageDraft is a stage that is being read. It starts as a copy of the job's
// defaults, so readers replace its maps and slices, and never change them.
type StageDraft struct {
	job.Stage

	reader    *Reader
	at        yamlkeys.Value
	Given     yamlkeys.Fields   // the fields of every layer so far
	roles     yamlkeys.Value    // unread until the command and resources that roles inherit are known
	rows      yamlkeys.Value    // unread until the command is known
	RoleGiven []yamlkeys.Fields // parallel to Roles
}

// apply lays the fields of a file over s.
func (s *StageDraft) apply(layer yamlkeys.Fields) {
	if layer.Has("roles") || slices.ContainsFunc(sweepKeys, layer.Has) {
		s.Sweep, s.rows = job.Sweep{MaxRunning: s.Sweep.MaxRunning}, yamlkeys.Value{}
	}
	if layer.Has("roles") {
		s.Gang = true
	}
	s.read(layer)
}

func (s *StageDraft) read(layer yamlkeys.Fields) {
	s.Given = slices.Concat(s.Given, layer)
	for _, field := range layer {
		if read := jobKeysByName[field.Key].stage; read != nil {
			read(s, field)
		}
	}
}

// finish reads the stage's roles, and then lays the flags over it, all but --matrix.
func (s *StageDraft) finish(flags yamlkeys.Fields) {
	if s.roles.Node != nil {
		s.readRoles()
	}
	// A flag for the sweep replaces a count or an array. A matrix, lines or rows stay, so that their
	// placeholders never lose their values.
	if slices.ContainsFunc(sweepKeys, flags.Has) {
		s.Sweep.Count, s.Sweep.Array, s.Sweep.Only = 0, job.Array{}, job.Array{}
	}
	s.read(flags)
	if s.rows.Node != nil {
		s.Sweep.Columns = s.readRows(s.rows)
	}
	if len(s.Roles) > 0 {
		for i := range s.Roles {
			if s.Roles[i].Command == nil || flags.Has("command") {
				s.Roles[i].Command = s.Command
			}
		}
		s.Command, s.Resources = nil, job.DefaultRequest()
	}
}

func (s *StageDraft) readRoles() {
	if len(s.roles.Items()) == 0 {
		s.roles.Failf("roles is empty")
	}
	for _, item := range s.roles.List() {
		role := job.Role{Tasks: 1, Resources: s.Resources}
		given := item.Fields(s.reader.Grammar.Role)
		roleTable(&role).Read(given)
		if !given.Has("name") {
			item.Failf("a role needs a name")
		}
		s.Roles, s.RoleGiven = append(s.Roles, role), append(s.RoleGiven, given)
	}
}

// roleTable lists the keys of a role, bound to role.
func roleTable(role *job.Role) yamlkeys.Table {
	return yamlkeys.Table{
		yamlkeys.Into("name", &role.Name, yamlkeys.Value.Word),
		yamlkeys.Into("command", &role.Command, readCommand),
		yamlkeys.Parsed("tasks", &role.Tasks, parseTasks),
		{Name: "min_tasks", Read: func(v yamlkeys.Value) { role.MinTasks = new(v.Integer(0, job.MaxGangMembers)) }},
		{Name: "resources", Read: func(v yamlkeys.Value) { role.Resources = readRequest(job.DefaultRequest(), v) }},
		yamlkeys.Into("leader", &role.Leader, yamlkeys.Value.Boolean),
		yamlkeys.Parsed("restart", &role.RestartAlone, parseRestart),
	}
}

func readExitCodes(v yamlkeys.Value) []int {
	return yamlkeys.Each(v.Words(), func(word string) int {
		code, err := strconv.Atoi(word)
		if err != nil || code < 1 || code > 255 {
			v.Failf("%q is not an exit code from 1 to 255", word)
		}
		return code
	})
}

// readResources reads a whole request from a file, or changes the named
// resources for a flag.
func (s *StageDraft) readResources(v yamlkeys.Value) {
	if v.Flag == "" {
		s.Resources = job.DefaultRequest()
	}
	s.Resources = readRequest(s.Resources, v)
	for i := range s.Roles {
		s.Roles[i].Resources = readRequest(s.Roles[i].Resources, v)
	}
}

const shellSyntax = "|&;<>()$`\\\"'*?~=#\n"

func readCommand(v yamlkeys.Value) []string {
	if v.Node.Kind == yaml.ScalarNode {
		if line := strings.TrimSpace(v.Node.Value); strings.ContainsAny(line, shellSyntax+" \t") {
			v.Failf("command is a list of arguments, since allot uses no shell: write command: %s", asArguments(line))
			return nil
		}
	}
	return yamlkeys.Each(v.Items(), yamlkeys.Value.Verbatim)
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
