package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

// healthScript is an operator's program, which prints a line for each device that is unfit.
type healthScript struct {
	path     string // empty if there is none
	interval time.Duration
	limits   limits
}

func newHealthScript(path, interval string, bounds limits) (script healthScript, err error) {
	script.limits = bounds
	script.interval, err = job.ParseDuration(cmp.Or(interval, "30s"))
	if err == nil && script.interval < time.Second {
		err = errors.New("the least is 1s")
	}
	if err != nil {
		return script, fmt.Errorf("--health-interval: %w", err)
	}
	if path == "" {
		return script, nil
	}
	script.path, err = filepath.Abs(path)
	if err == nil {
		_, err = exec.LookPath(script.path)
	}
	if err != nil {
		return script, fmt.Errorf("--health-script: %w", err)
	}
	return script, nil
}

// run returns the faults that the script names. If the script fails and names none, known is false: a
// fault ends tasks, which a mistake in a script must not do.
func (s healthScript) run(ctx context.Context, devices []resource.Device) (faults map[resource.Device]string, known bool, trouble error) {
	output, err := s.limits.run(ctx, s.path)
	faults, unread := parseFaults(string(output.stdout), devices)
	switch {
	case err != nil && len(faults) == 0:
		return nil, false, fmt.Errorf("the health script %s failed and named no device, so nothing changes: %w; %s", s.path, err, output)
	case len(unread) > 0:
		trouble = fmt.Errorf("the health script %s printed lines that name no device of this node: %s", s.path, excerpt([]byte(strings.Join(unread, "\n"))))
	}
	return faults, true, trouble
}

// parseFaults reads lines of a device's name, its address, UUID or *, and a reason.
func parseFaults(text string, devices []resource.Device) (faults map[resource.Device]string, unread []string) {
	faults = map[resource.Device]string{}
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		words := strings.Fields(line)
		named := len(words) == 0
		for _, d := range devices {
			if len(words) < 2 || !strings.EqualFold(words[0], string(d.Name)) {
				continue
			}
			if id := strings.TrimSuffix(words[1], ":"); id == "*" || id == d.Address || id != "" && strings.EqualFold(id, d.UUID) {
				named = true
				faults[d] = cmp.Or(faults[d], "the health script says: "+cmp.Or(strings.Join(words[2:], " "), "unfit"))
			}
		}
		if !named {
			unread = append(unread, strings.TrimSpace(line))
		}
	}
	return faults, unread
}
