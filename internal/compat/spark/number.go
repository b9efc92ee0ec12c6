package spark

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/model/resource"
)

// positive returns the whole number above zero that key holds, or zero if it is not set.
func (c Conf) positive(key string) (int, error) {
	text, ok := c[key]
	if !ok {
		return 0, nil
	}
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%s is %q: write a whole number, 1 or more", key, text)
	}
	return int(n), nil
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

// size returns the memory that key holds, rounded down, or fallback if it is
// not set. A number alone has the unit bare, and is refused if that is empty.
func (c Conf) size(key, bare string, fallback resource.MiB) (resource.MiB, error) {
	text, ok := c[key]
	if !ok {
		return fallback, nil
	}
	spelt := text
	if integerPattern().MatchString(text) && text[0] != '-' {
		if bare == "" {
			return 0, fmt.Errorf("%s is %q, which has no unit: write %[3]sm or %[3]sg", key, text, text)
		}
		spelt += bare
	}
	bytes, err := resource.ParseBytes(spelt)
	size := resource.MiB(bytes >> 20)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s is %q, which is not a size: write a whole number and m, g or t, as in 4g", key, text)
	case !sizePattern().MatchString(spelt):
		return 0, fmt.Errorf("%s is %q, which Spark cannot read: write %s", key, text, formatSize(size))
	}
	return size, nil
}

// formatSize writes a size as Spark and Java read it.
func formatSize(size resource.MiB) string {
	if size > 0 && size%1024 == 0 {
		return fmt.Sprintf("%dg", size/1024)
	}
	return fmt.Sprintf("%dm", size)
}
