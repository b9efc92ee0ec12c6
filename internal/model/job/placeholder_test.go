package job

import (
	"slices"
	"strings"
	"testing"
)

var sweptStage = Stage{Sweep: Sweep{Matrix: []Axis{{"lr", []string{"0.1", "{index}"}}, {"seed", []string{"1", "2", "3"}}}}}

var expansions = map[string]string{
	`{lr} {seed} {index} {{index}} {line} {job}`: `{index} 2 4 {index} {line} {job}`,
	`{"a": {"b": {seed}}} {{{seed}}} {{seed}`:    `{"a": {"b": 2}} {{seed}} {2`,
	`seed={seed}; echo ${seed} ${index}{index}`:  `seed=2; echo ${seed} ${index}4`,
	`${OUT:-runs/{seed}}/{seed} ${#index}`:       `${OUT:-runs/{seed}}/2 ${#index}`,
	`${{seed}} '${' {seed} ${seed}`:              `${seed} '${' 2 ${seed}`,
}

func TestPlaceholders(t *testing.T) {
	for text, want := range expansions {
		if got := sweptStage.Placeholders(4).Expand(text); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestOnlyPathsHavePlaceholdersWithoutASweep(t *testing.T) {
	const text = "{index} {{index}} {job} {attempt}"
	for want, placeholders := range map[string]Placeholders{
		text:                        new(Stage).Placeholders(0),
		"0 {index} {job} {attempt}": (&Stage{Sweep: Sweep{Count: 1}}).Placeholders(0),
		"0 {index} 7 2":             new(Stage).PathPlaceholders(0, 7, 2),
		"0 {index} mine 2":          (&Stage{Sweep: Sweep{Matrix: []Axis{{"job", []string{"mine"}}}}}).PathPlaceholders(0, 7, 2),
	} {
		if got := placeholders.Expand(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzPlaceholders(f *testing.F) {
	for text := range expansions {
		f.Add(text)
		f.Add(strings.ReplaceAll(text, "seed", "x"))
	}
	f.Fuzz(func(t *testing.T, text string) {
		got := Placeholders{params: []Param{{"x", "{x}"}}}.Expand(text)
		if !strings.Contains(text, "{{x}}") && got != text {
			t.Errorf("%q became %q", text, got)
		}
		plain := strings.NewReplacer("{{x}}", "{x}", "{x}", "1")
		if got := (Placeholders{[]Param{{"x", "1"}}, true}).Expand(text); got != plain.Replace(text) {
			t.Errorf("replaced in a shell too, %q became %q", text, got)
		}
	})
}

func TestSlips(t *testing.T) {
	for script, want := range map[string]string{
		"{LR}":                       "{LR} in command is not replaced: did you mean {lr}?",
		"{lr} { lr }":                "{ lr } in command is not replaced: did you mean {lr}?",
		"{index:03d} {index:03d}":    "{index:03d} in command is not replaced: did you mean {index}?",
		"{sede}":                     "{sede} in command is not replaced: did you mean {seed}?",
		"{job}":                      "{job} is replaced only in cwd, output and outputs: in command, a task has it as ALLOT_JOB",
		"--lr ${lr}":                 "{lr} in command is not replaced within ${...}: a shell has it as $ALLOT_PARAM_LR",
		"{index} ${OUT:-{index}}":    "{index} in command is not replaced within ${...}: a shell has it as $ALLOT_TASK",
		"lr={lr}; ${lr} ${index}":    "",
		"lr=$ALLOT_PARAM_LR; ${lr}":  "",
		"{seed} {seen}":              "",
		"${LR} {{LR}} {print $1} {}": "",
	} {
		spec := Spec{Stages: []Stage{{Sweep: sweptStage.Sweep, Command: []string{script}}}}
		if got := strings.Join(spec.Warnings(), "\n"); got != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
	plain := Spec{Stages: []Stage{{Command: []string{"{Index} {job}"}, Output: "{JOB}", Env: map[string]string{"A": "$HOME", "PATH": "$HOME/bin:$PATH"}}}}
	want := []string{"{JOB} in output is not replaced: did you mean {job}?", "in env, only $PATH is replaced in the value of PATH: any other $ stays as text"}
	if got := plain.Warnings(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
