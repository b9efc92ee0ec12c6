package resource

import (
	"strconv"
	"strings"
	"testing"
)

func TestParseAmount(t *testing.T) {
	for text, want := range map[string]Amount{
		"1": One, " 2 ": 2 * One, "0": 0, ".5": One / 2, "5e-1": One / 2, "+2.": 2 * One, "1e-9": 1,
		"0.44": 440_000_000, "0.56": 560_000_000, "0.3333333333333333": 333_333_333,
		"1/3": 333_333_333, "2 / 3": 666_666_666, "010/020": One / 2,
	} {
		if got, err := ParseAmount(text); got != want || err != nil {
			t.Errorf("ParseAmount(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "not an amount", "NaN": "not an amount", "-0.5": "not an amount", "1/0": "not an amount", "0x10": "not an amount",
		"0,5": "not an amount", "50%": "not an amount", "1e-10": "less than the smallest", "1e99": "more than the largest",
	} {
		if _, err := ParseAmount(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseAmount(%q): got %v, want %q", text, err, want)
		}
	}
}

func TestExactlyNPartsFitInOne(t *testing.T) {
	for n := Amount(1); n <= 1000; n++ {
		part, err := ParseAmount("1/" + strconv.Itoa(int(n)))
		if err != nil || One/part != n {
			t.Fatalf("1/%d is %d, %v", n, part, err)
		}
	}
}

func TestParseMiB(t *testing.T) {
	for text, want := range map[string]MiB{
		"4G": 4096, "4g": 4096, "4GB": 4096, "4Gi": 4096, "4 GiB": 4096, "1.5G": 1536, "512m": 512, "2048k": 2, "1T": 1 << 20, "0": 0,
	} {
		if got, err := ParseMiB(text); got != want || err != nil {
			t.Errorf("ParseMiB(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"4096": "has no unit", "4X": "not a size", "-1G": "not a size", "1.2.3G": "not a size", "1k": "less than the smallest", "9999P": "more than the largest",
	} {
		if _, err := ParseMiB(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseMiB(%q): got %v, want %q", text, err, want)
		}
	}
}

func TestRequestValidate(t *testing.T) {
	cpu := Request{CPUs: One}
	for _, c := range []struct {
		request Request
		want    string
	}{
		{Request{}, "must ask for something"},
		{cpu.WithDevice(GPU, One*3/2), "a fraction of one device or a whole number"},
		{cpu.WithDevice(Memory, One), "not a name for a device"},
		{Request{Devices: []DeviceRequest{{GPU, One}, {GPU, One}}}, "twice"},
	} {
		if err := c.request.Validate(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v: got %v, want %q", c.request, err, c.want)
		}
	}
	request := Request{CPUs: 2 * One, Memory: 4096}.WithDevice(GPU, One/4).WithDevice("fpga", 2*One)
	if err := request.Validate(); err != nil || request.String() != "cpus=2 memory=4Gi fpga=2 gpu=0.25" {
		t.Errorf("%v: %v", request, err)
	}
}

// roundTrip fuzzes a parser: what it accepts, it reads back from the value's own text.
func roundTrip[T comparable](f *testing.F, parse func(string) (T, error), format func(T) string, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if value, err := parse(text); err == nil {
			if again, err := parse(format(value)); again != value || err != nil {
				t.Errorf("%q is %v, which reads back as %v, %v", text, value, again, err)
			}
		}
	})
}

func FuzzParseAmount(f *testing.F) { roundTrip(f, ParseAmount, Amount.String, "0.25", "1/3", "1e3") }
func FuzzParseMiB(f *testing.F)    { roundTrip(f, ParseMiB, MiB.String, "4Gi", "1.5 tb", "0") }
func FuzzParseName(f *testing.F) {
	roundTrip(f, ParseName, func(n Name) string { return string(n) }, "GPUs", "mig-1g")
}
