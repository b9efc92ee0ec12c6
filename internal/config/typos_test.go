package config

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/sched/place"
)

func TestTyposInServerFilesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"groups: {lab: u1 u2}":                `lab: "u1 u2" is not one name`,
		"groups:\n  lab:\n    u1\n    u2":     `lab: "u1 u2" is not one name`,
		"admins: u1;u2":                       `admins: "u1;u2" is not one name`,
		"admins: [u1, @ops]":                  `write "@ops", in quotes`,
		"admins:\n  - @ops":                   `write "@ops", in quotes`,
		"admins: *\r\n":                       `write "*", in quotes`,
		"queues: [{name: a, admins: [*]}]":    `write "*", in quotes`,
		"queue_mappings: [{queue: %user}]":    `write "%user", in quotes`,
		"# caf\xe9\nlease: 1m":                "save the file as UTF-8",
		"<configuration></configuration>":     "write one that says queue_file: s.yaml",
		"zebra: 1\ngiraffe: 1\nlease: a week": "s.yaml:2: unknown key \"giraffe\"\n",
	} {
		if _, err := parseServer("s.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestPlacementHasSeveralSpellings(t *testing.T) {
	for _, text := range []string{"round-robin", "Round_Robin", "round robin", "RoundRobin"} {
		if policy, err := ParsePlacement(text); policy != place.RoundRobin {
			t.Errorf("%s: got %q, %v", text, policy, err)
		}
	}
}
