package spark

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/resource"
)

// reader reads typed values out of a Conf. It keeps the first failure and drops later ones, so a
// caller can read several keys and check err once. After a failure, the values mean nothing.
type reader struct {
	Conf
	err error
}

// read returns what f reads from c, or the first failure.
func read[T any](c Conf, f func(*reader) T) (T, error) {
	r := reader{Conf: c}
	value := f(&r)
	return value, r.err
}

func (r *reader) fail(format string, args ...any) { r.err = cmp.Or(r.err, fmt.Errorf(format, args...)) }

// boolean returns the value of key, or fallback if it is not set.
func (r *reader) boolean(key string, fallback bool) bool {
	value, ok := r.Conf[key]
	if !ok {
		return fallback
	}
	if !strings.EqualFold(value, "true") && !strings.EqualFold(value, "false") {
		r.fail("%s is %q: write true or false", key, value)
	}
	return strings.EqualFold(value, "true")
}

// integer reads key as Java's Integer.parseInt would, and returns zero if it is not set. If the value
// is no number, or is less than least, the failure's message ends with advice.
func (r *reader) integer(key string, least int64, advice string) int {
	text, ok := r.Conf[key]
	if !ok {
		return 0
	}
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < least {
		r.fail("%s is %q%s", key, text, advice)
	}
	return int(n)
}

// positive returns the whole number above zero that key holds, or zero if it is not set.
func (r *reader) positive(key string) int {
	return r.integer(key, 1, ": write a whole number, 1 or more")
}

var doublePattern = lazy.Regexp(`^([+-]?(?:NaN|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?))[dDfF]?$`)

// parseDouble reads a decimal as Java's Double.parseDouble would.
func parseDouble(text string) (float64, bool) {
	parts := doublePattern().FindStringSubmatch(text)
	if parts == nil {
		return 0, false
	}
	if strings.HasSuffix(parts[1], "NaN") {
		return math.NaN(), true
	}
	value, err := strconv.ParseFloat(parts[1], 64)
	return value, err == nil
}

var sizePattern = lazy.Regexp(`^(?i)\d+([kmgtp]b?|b)$`)

// size returns the memory that key holds, rounded down, or fallback if it is not set. A number
// without a unit takes defaultUnit, and is refused if that is empty.
func (r *reader) size(key, defaultUnit string, fallback resource.MiB) resource.MiB {
	text, ok := r.Conf[key]
	if !ok {
		return fallback
	}
	withUnit := text
	if integerPattern().MatchString(text) && text[0] != '-' {
		if defaultUnit == "" {
			r.fail("%s is %q, which has no unit: write %[3]sm or %[3]sg", key, text, text)
		}
		withUnit += defaultUnit
	}
	bytes, err := resource.ParseBytes(withUnit)
	size := resource.MiB(bytes >> 20)
	switch {
	case err != nil:
		r.fail("%s is %q, which is not a size: write a whole number and m, g or t, as in 4g", key, text)
	case !sizePattern().MatchString(withUnit):
		r.fail("%s is %q, which Spark cannot read: write %s", key, text, formatSize(size))
	}
	return size
}

// formatSize writes a size as Spark and Java read it.
func formatSize(size resource.MiB) string {
	if size > 0 && size%1024 == 0 {
		return fmt.Sprintf("%dg", size/1024)
	}
	return fmt.Sprintf("%dm", size)
}
