package option

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/compat/slurm/getopt"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// maxCount bounds the counts of nodes, tasks and CPUs, so that their products cannot overflow.
const maxCount = 1_000_000

func parseNumber(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 0 || n > maxCount {
		return 0, fmt.Errorf("%q is not a whole number up to a million", text)
	}
	return n, nil
}

func parseCount(text string) (int, error) {
	n, err := parseNumber(text)
	if err == nil && n == 0 {
		return 0, errors.New("the least is 1")
	}
	return n, err
}

func parseSeconds(text string) (time.Duration, error) {
	n, err := parseNumber(text)
	return time.Duration(n) * time.Second, err
}

// parseSwitch reads the optional 0 or 1 of a switch.
func parseSwitch(text string) (bool, error) {
	n, err := parseNumber(cmp.Or(text, "1"))
	return n != 0, err
}

// parseSize reads an amount of memory, in MiB unless it has a unit. It rounds up, as Slurm does.
func parseSize(text string) (resource.MiB, error) {
	text = strings.TrimSpace(text)
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "M"
	}
	bytes, err := resource.ParseBytes(text)
	return resource.MiB((bytes + 1<<20 - 1) >> 20), err
}

func setList(into *[]string) func(string) error {
	return func(value string) error { *into = getopt.Items(value); return nil }
}

func parseArray(text string) (job.Array, error) {
	text = strings.NewReplacer("[", "", "]", "").Replace(text)
	return job.ParseArray(strings.TrimSuffix(text, "%0")) // %0 is no limit
}

func parsePriority(text string) (*int32, error) {
	if strings.EqualFold(text, "top") {
		return new(int32(math.MaxInt32)), nil
	}
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return nil, fmt.Errorf("%q is not a whole number", text)
	}
	return new(int32(n)), nil
}

// parseNice reads an adjustment as the opposite priority. With none, the job keeps its queue's.
func parseNice(text string) (*int32, error) {
	n, err := strconv.ParseInt(cmp.Or(text, "100"), 10, 32)
	if err != nil || n == math.MinInt32 {
		return nil, fmt.Errorf("%q is not a whole number", text)
	} else if n == 0 {
		return nil, nil
	}
	return new(int32(-n)), nil
}

// setNodes reads N or MIN-MAX. Of a list of sizes, it takes the first.
func (o *Options) setNodes(text string) (err error) {
	least, most, isRange := strings.Cut(text, "-")
	if strings.ContainsAny(text, ",:") {
		least, _, _ = strings.Cut(least, ",")
		isRange = false
	}
	o.Nodes, err = parseCount(least)
	o.MaxNodes = o.Nodes
	if err == nil && isRange {
		o.MaxNodes, err = parseCount(most)
	}
	if err == nil && o.MaxNodes < o.Nodes {
		return fmt.Errorf("the range %s must run upwards", text)
	}
	return err
}

func (o *Options) setExclusive(text string) error {
	switch text := strings.ToLower(text); text {
	case "", "exclusive", "topo", "allocation", "1", "yes":
		o.Exclusive = true
	case "oversubscribe", "0", "no":
		o.Exclusive = false
	case "user", "mcs":
		o.Exclusive = false
		o.note("--exclusive=%s has no effect in allot", text)
	default:
		return fmt.Errorf("%q is not one of user, mcs and topo", text)
	}
	return nil
}

// setDistribution keeps the part that spreads tasks over nodes. The rest binds them to sockets and cores.
func (o *Options) setDistribution(command Command) func(string) error {
	return func(text string) error {
		text = strings.ToLower(text)
		if end := strings.IndexAny(text, ":,"); end >= 0 {
			text = text[:end]
		}
		method, _, _ := strings.Cut(text, "=")
		switch {
		case slices.Contains([]string{"", "*", "pack", "nopack"}, method):
			text = ""
		case method == "arbitrary" && command != Srun:
			return errors.New("not supported: an allocation cannot be laid out task by task")
		case !slices.Contains([]string{"block", "cyclic", "arbitrary", "plane"}, method):
			return fmt.Errorf("%q is not one of block, cyclic, arbitrary and plane=SIZE", text)
		}
		o.Distribution = text
		return nil
	}
}

func (o *Options) setKillOnInvalidDependency(text string) error {
	switch strings.ToLower(text) {
	case "yes":
	case "no":
		o.note("--kill-on-invalid-dep=no has no effect in allot: a job that can never start is cancelled")
	default:
		return fmt.Errorf("%q is neither yes nor no", text)
	}
	return nil
}

// setSignal reads [{R|B}:]SIGNAL[@SECONDS]. R concerns reservations, of which allot has none.
func (o *Options) setSignal(text string) (err error) {
	flags, signal, flagged := strings.Cut(text, ":")
	flags = strings.ToUpper(flags)
	if !flagged {
		flags, signal = "", text
	} else if strings.Trim(flags, "BR") != "" {
		return fmt.Errorf("%q is not a warning such as USR1@90 or B:USR1@90", text)
	}
	o.SignalsShell = strings.Contains(flags, "B")
	o.Signal, err = job.ParseSignal(signal)
	return err
}

func (o *Options) setImmediate(text string) (err error) {
	o.Immediate = true
	o.ImmediateWait, err = parseSeconds(cmp.Or(text, "0"))
	return err
}

func (o *Options) setKillCommand(text string) error {
	o.KillCommand = cmp.Or(text, "TERM")
	return nil
}

func (o *Options) setMailTypes(text string) error {
	o.MailTypes = nil
	for _, name := range getopt.Items(strings.ToUpper(text)) {
		switch name {
		case "NONE":
		case "ALL":
			o.MailTypes = append(o.MailTypes, "BEGIN", "END", "FAIL", "REQUEUE", "INVALID_DEPEND")
		case "BEGIN", "END", "FAIL", "REQUEUE", "INVALID_DEPEND", "TIME_LIMIT":
			o.MailTypes = append(o.MailTypes, name)
		default: // Slurm too passes over a word that it does not know
			o.note("--mail-type=%s has no effect in allot", name)
		}
	}
	return nil
}

func parseOpenMode(text string) (string, error) {
	for _, mode := range []string{"append", "truncate"} {
		if text != "" && strings.HasPrefix(mode, strings.ToLower(text)) {
			return mode, nil
		}
	}
	return "", fmt.Errorf("%q is neither append nor truncate", text)
}

func parsePropagate(text string) (limits []job.ProcessLimit, err error) {
	for _, name := range getopt.Items(strings.ToLower(cmp.Or(text, "all"))) {
		switch limit := job.ProcessLimit(strings.TrimPrefix(name, "rlimit_")); {
		case name == "all":
			limits = job.ProcessLimits
		case slices.Contains(job.ProcessLimits, limit):
			limits = append(slices.Clip(limits), limit)
		case name != "none" && limit != "nproc":
			return nil, fmt.Errorf("%q is not ALL, NONE or a limit such as NOFILE", name)
		}
	}
	return limits, nil
}
