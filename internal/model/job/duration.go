package job

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/base/lazy"
)

// MaxDuration bounds every parsed time, so that sums cannot overflow.
const MaxDuration = 36500 * day

const day = 24 * time.Hour

var (
	clockPattern = lazy.Regexp(`^(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)$`)
	daysPattern  = lazy.Regexp(`^(\d+\.?\d*)d(.*)$`)
	barePattern  = lazy.Regexp(`^\d+\.?\d*$`)
)

var unitWords = strings.NewReplacer(
	"seconds", "s", "second", "s", "secs", "s", "sec", "s", "minutes", "m", "minute", "m", "mins", "m", "min", "m",
	"hours", "h", "hour", "h", "hrs", "h", "hr", "h", "days", "d", "day", "d")

// ParseDuration reads a time with units, such as 90s, 1h30m, 3d or 30 minutes, or in Slurm's
// [DAYS-]HH:MM:SS. Only zero needs no unit: a bare 30 is minutes to some
// schedulers and seconds to others.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	compact := unitWords.Replace(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if barePattern().MatchString(compact) && compact != "0" {
		return 0, fmt.Errorf("the time %s has no unit: write %[1]ss, %[1]sm or %[1]sh", text)
	}
	days, rest := "", compact
	if parts := clockPattern().FindStringSubmatch(compact); parts != nil {
		days, rest = parts[1], parts[2]+"h"+parts[3]+"m"+parts[4]+"s"
	} else if parts := daysPattern().FindStringSubmatch(compact); parts != nil {
		days, rest = parts[1], "0s"+parts[2]
	}
	duration, err := time.ParseDuration(rest)
	if err != nil || duration < 0 {
		return 0, fmt.Errorf("%q is not a time: write 90s, 1h30m, 3d or HH:MM:SS", text)
	}
	wholeDays, _ := strconv.ParseFloat("0"+days, 64)
	if wholeDays*float64(day)+float64(duration) > float64(MaxDuration) {
		return 0, fmt.Errorf("%s is more than the longest time, %dd", text, MaxDuration/day)
	}
	return duration + time.Duration(wholeDays*float64(day)), nil
}

// FormatDuration returns d as ParseDuration reads it, without parts that are zero.
func FormatDuration(d time.Duration) string {
	if d <= 0 {
		return "0s"
	}
	var text strings.Builder
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if d >= unit.size {
			fmt.Fprintf(&text, "%d%s", d/unit.size, unit.name)
			d %= unit.size
		}
	}
	if d > 0 {
		text.WriteString(d.String())
	}
	return text.String()
}
