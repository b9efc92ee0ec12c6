// Package resource defines exact amounts of CPUs, memory and devices, and the
// requests and capacities made of them.
package resource

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/allot/allot/internal/base/lazy"
)

// Amount is a quantity of CPUs or devices, in billionths.
type Amount int64

const (
	// One is a whole CPU or a whole device.
	One Amount = 1_000_000_000
	// MaxAmount bounds every parsed amount, so that sums cannot overflow.
	MaxAmount = 10_000_000 * One
)

var (
	decimalPattern = lazy.Regexp(`^\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$`)
	ratioPattern   = lazy.Regexp(`^(\d+) */ *0*([1-9]\d*)$`)
)

// ParseAmount reads a decimal such as 0.25 or a ratio such as 1/3. It rounds
// down, so that n amounts of 1/n fit in One, but never to zero.
func ParseAmount(text string) (Amount, error) {
	text = strings.TrimSpace(text)
	value, ok := parseExact(text)
	if !ok {
		return 0, fmt.Errorf("%q is not an amount: write a number that is not negative, such as 2, 0.25 or 1/3", text)
	}
	units := scale(value, int64(One))
	switch {
	case units.Cmp(big.NewInt(int64(MaxAmount))) > 0:
		return 0, fmt.Errorf("%s is more than the largest amount, %s", text, MaxAmount)
	case units.Sign() == 0 && value.Sign() > 0:
		return 0, fmt.Errorf("%s is less than the smallest amount, %s", text, Amount(1))
	}
	return Amount(units.Int64()), nil
}

func parseExact(text string) (*big.Rat, bool) {
	if parts := ratioPattern().FindStringSubmatch(text); parts != nil {
		// Rat.SetString would read a leading zero as octal.
		numerator, _ := new(big.Int).SetString(parts[1], 10)
		denominator, _ := new(big.Int).SetString(parts[2], 10)
		return new(big.Rat).SetFrac(numerator, denominator), true
	}
	if !decimalPattern().MatchString(text) {
		return nil, false
	}
	return new(big.Rat).SetString(text)
}

// scale returns value times unit, rounded down.
func scale(value *big.Rat, unit int64) *big.Int {
	product := new(big.Int).Mul(value.Num(), big.NewInt(unit))
	return product.Quo(product, value.Denom())
}

// Whole returns the amount of n CPUs or devices.
func Whole(n int) Amount { return Amount(n) * One }

// Wholes returns the number of whole CPUs or devices in a.
func (a Amount) Wholes() int { return int(a / One) }

// Float returns a in CPUs or devices, for display only.
func (a Amount) Float() float64 { return float64(a) / float64(One) }

// String returns the shortest decimal that ParseAmount reads back as a.
func (a Amount) String() string {
	if a < 0 {
		return "-" + (-a).String()
	}
	whole := strconv.Itoa(a.Wholes())
	if a%One == 0 {
		return whole
	}
	return whole + strings.TrimRight(fmt.Sprintf(".%09d", a%One), "0")
}
