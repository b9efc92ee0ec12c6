package resource

import (
	"fmt"
	"math/big"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
)

// MiB is a quantity of memory.
type MiB int64

// MaxMiB bounds every parsed size: one exbibyte.
const MaxMiB MiB = 1 << 40

const sizeUnits = "kmgtp"

var sizePattern = lazy.Regexp(`^([\d.]+) *(?:([` + sizeUnits + `])i?b?|b)$`)

// ParseBytes reads a size with a unit. 4G, 4g, 4GB and 4Gi all mean 4 GiB.
// Only zero needs no unit.
func ParseBytes(text string) (int64, error) {
	text = strings.TrimSpace(text)
	if value, ok := parseExact(text); ok {
		if value.Sign() == 0 {
			return 0, nil
		}
		return 0, fmt.Errorf("the size %s has no unit: write %[1]sMi or %[1]sGi", text)
	}
	parts := sizePattern().FindStringSubmatch(strings.ToLower(text))
	if parts == nil || !decimalPattern().MatchString(parts[1]) {
		return 0, fmt.Errorf("%q is not a size: write a number and a unit, such as 512Mi or 4Gi", text)
	}
	value, _ := parseExact(parts[1])
	unit := int64(1)
	if parts[2] != "" {
		unit <<= 10 * (1 + strings.Index(sizeUnits, parts[2]))
	}
	bytes := scale(value, unit)
	switch {
	case bytes.Cmp(big.NewInt(MaxMiB.Bytes())) > 0:
		return 0, fmt.Errorf("%s is more than the largest size, %s", text, MaxMiB)
	case bytes.Sign() == 0 && value.Sign() > 0:
		return 0, fmt.Errorf("%s is less than one byte", text)
	}
	return bytes.Int64(), nil
}

// ParseMiB reads a size as ParseBytes does, and rounds it down, but never to zero.
func ParseMiB(text string) (MiB, error) {
	bytes, err := ParseBytes(text)
	if err != nil {
		return 0, err
	}
	if bytes > 0 && bytes < MiB(1).Bytes() {
		return 0, fmt.Errorf("%s is less than the smallest amount of memory, 1Mi", strings.TrimSpace(text))
	}
	return MiB(bytes >> 20), nil
}

// Bytes returns m in bytes.
func (m MiB) Bytes() int64 { return int64(m) << 20 }

// String returns m in the largest unit that holds it exactly.
func (m MiB) String() string {
	unit := "Mi"
	for _, larger := range []string{"Gi", "Ti", "Pi"} {
		if m == 0 || m%1024 != 0 {
			break
		}
		m, unit = m/1024, larger
	}
	return fmt.Sprintf("%d%s", int64(m), unit)
}
