package device

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/resource"
)

const (
	nvidiaSMI   = "nvidia-smi"
	cardPrefix  = "GPU-"
	slicePrefix = "MIG-"
)

// findSMI returns the program to run, or nothing. Under WSL2 only a login shell has its folder in PATH.
func findSMI() string {
	for _, program := range []string{nvidiaSMI, sysPath("usr/lib/wsl/lib", nvidiaSMI)} {
		if _, err := exec.LookPath(program); err == nil {
			return program
		}
	}
	return ""
}

// smi runs nvidia-smi. It is safe for concurrent use.
type smi struct {
	program string
	limits  limits

	mu      sync.Mutex
	lacking []string                // the fields that this driver does not know, each after its query's flag
	stuck   map[string]<-chan error // the runs that outlive SIGKILL, by their arguments
}

// reply is what one run printed, and how it ended.
type reply struct {
	programOutput
	err  error
	rows []row
	// remarks are the lines that are not rows.
	remarks []string
}

func (r reply) hung() bool { return errors.Is(r.err, errOverdue) }

// trouble returns the run's error with what it printed, or nil if it succeeded.
func (r reply) trouble() error {
	if r.err == nil {
		return nil
	}
	if len(r.rows) > 0 {
		r.stdout = []byte(strings.Join(r.remarks, "\n"))
	}
	return fmt.Errorf("%w; %s", r.err, r.programOutput)
}

// driverless reports whether the run exited with the code that the manual gives for a driver that is
// not loaded.
func (r reply) driverless() bool {
	exit, ok := errors.AsType[*exec.ExitError](r.err)
	return ok && exit.ExitCode() == 9
}

func (r reply) text() string { return string(r.stdout) + "\n" + string(r.stderr) }

// run runs nvidia-smi, unless an earlier run with the same arguments is stuck in the driver. Such runs
// would otherwise pile up.
func (s *smi) run(ctx context.Context, args ...string) reply {
	key := strings.Join(args, " ")
	s.mu.Lock()
	earlier := s.stuck[key]
	s.mu.Unlock()
	if earlier != nil && len(earlier) == 0 {
		return reply{err: fmt.Errorf("%w, and cannot be killed", errOverdue)}
	}
	output, err := s.limits.run(ctx, s.program, args...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stuck[key] = output.exit
	return reply{programOutput: output, err: err}
}

// query is a table that nvidia-smi prints. Its first field is a card's UUID. Values
// are never quoted, so only the last may hold a comma.
type query struct {
	flag   string
	fields []string
	// older has the fields to ask for in place of one that the driver does not know.
	older map[string][]string
}

func (s *smi) lacks(q query, field string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.lacking, q.flag+field)
}

// fieldsOf returns the fields of a query that this driver may know.
func (s *smi) fieldsOf(q query) (fields []string) {
	for _, field := range q.fields {
		fields = append(fields, field)
		if s.lacks(q, field) {
			fields = append(fields, q.older[field]...)
		}
	}
	return slices.DeleteFunc(fields, func(field string) bool { return s.lacks(q, field) })
}

var unknownField = lazy.Regexp(`([\w.]+)\W? is not a valid field`)

// ask runs a query, for one card if id is set. A driver refuses a whole query if it does not know one
// field, so that field is left out from then on.
func (s *smi) ask(ctx context.Context, q query, id string) reply {
	for {
		fields := s.fieldsOf(q)
		args := []string{q.flag + "=" + strings.Join(fields, ","), "--format=csv,noheader,nounits"}
		if id != "" {
			args = append(args, "-i", id)
		}
		r := s.run(ctx, args...)
		refused := unknownField().FindStringSubmatch(r.text())
		if refused == nil || slices.Index(fields, refused[1]) < 1 {
			r.rows, r.remarks = parseRows(string(r.stdout), fields)
			return r
		}
		s.mu.Lock()
		s.lacking = append(s.lacking, q.flag+refused[1])
		s.mu.Unlock()
	}
}

// askEach asks about each card by itself, by UUID or index, in parallel. In a single query, one card
// that is lost or hangs can spoil the answer for all.
func (s *smi) askEach(ctx context.Context, q query, ids []string) []reply {
	replies := make([]reply, len(ids))
	var asking sync.WaitGroup
	for i, id := range ids {
		asking.Go(func() { replies[i] = s.ask(ctx, q, id) })
	}
	asking.Wait()
	return replies
}

// askAbout asks about some cards. If together is set, it uses one query about all cards.
func (s *smi) askAbout(ctx context.Context, q query, uuids []string, together bool) []reply {
	if together && len(uuids) > 0 {
		return []reply{s.ask(ctx, q, "")}
	}
	return s.askEach(ctx, q, uuids)
}

// soleFault returns the fault of a card that gave this reply, with no row, while others answered.
func (r reply) soleFault() string {
	if r.hung() {
		return "nvidia-smi hangs for this GPU alone"
	}
	return "nvidia-smi fails for this GPU alone: " + r.String()
}

// row has values by the names of their fields.
type row map[string]string

// rowStart matches the start of a row: a UUID, or a remark in its place.
var rowStart = lazy.Regexp(`^\s*([-\w/]+|\[[^,]*\])\s*,`)

func parseRows(text string, fields []string) (rows []row, remarks []string) {
	for line := range strings.Lines(strings.ToValidUTF8(text, "?")) {
		values := strings.SplitN(line, ",", len(fields))
		if len(values) < len(fields) || !rowStart().MatchString(line) {
			line = strings.TrimSpace(line)
			if line != "" {
				remarks = append(remarks, line)
			}
			continue
		}
		r := row{}
		for i, field := range fields {
			r[field] = strings.TrimSpace(values[i])
		}
		rows = append(rows, r)
	}
	return rows, remarks
}

// text returns a field's value, or nothing if that is only a remark such as [N/A].
func (r row) text(field string) string {
	if value := r[field]; !strings.HasPrefix(value, "[") && value != "N/A" {
		return value
	}
	return ""
}

func (r row) number(field string) int { return parseNumber(r[field]) }

// yes reads a flag, which some tables give as a number.
func (r row) yes(field string) bool { return r[field] == "Yes" || r.number(field) > 0 }

func (r row) size(field string) resource.MiB { return resource.MiB(r.number(field)) }

// parseNumber reads a number and ignores any unit after it. It returns Unknown for anything else.
func parseNumber(text string) int {
	digits, _, _ := strings.Cut(strings.TrimSpace(text), " ")
	n, err := strconv.ParseUint(digits, 10, 31)
	if err != nil {
		return Unknown
	}
	return int(n)
}

// loss is a card for which nvidia-smi could not get a handle.
type loss struct {
	index    int // or Unknown
	bus, why string
}

var lossPattern = lazy.Regexp(`(?i)Unable to determine the device handle for gpu ?(?:(\d{1,4}): )?((?:[0-9a-f]+:){2}[0-9a-f]+\.\d)?:? *([^\r\n]*)`)

func parseLosses(text string) (losses []loss) {
	for _, match := range lossPattern().FindAllStringSubmatch(text, -1) {
		losses = append(losses, loss{parseNumber(match[1]), busID(match[2]), match[3]})
	}
	return losses
}

func (l loss) fault() string { return "it is lost: nvidia-smi says " + excerpt([]byte(l.why)) }

// busID returns a PCI address as the kernel writes it.
func busID(text string) string {
	const length = len("0000:00:00.0")
	return strings.ToLower(text[max(len(text)-length, 0):])
}
