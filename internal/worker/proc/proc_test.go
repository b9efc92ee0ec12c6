package proc

import (
	"os"
	"strconv"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

func TestNumbersAndSums(t *testing.T) {
	for text, want := range map[string]int64{"12\n": 12, "\t  12 kB\n": 12, "max\n": 0, "-1\n": 0, "": 0} {
		expect.Equal(t, strconv.Quote(text), Number(text), want)
	}
	expect.Equal(t, "a negative size", Sum("VmRSS: -1 kB", "VmRSS:"), int64(0))
	const text = "oom 1\noom_kill 20\nVmRSS:\t     300 kB\n"
	expect.Equal(t, "a key that begins another", Sum(text, "oom"), int64(1))
	expect.Equal(t, "several keys", Sum(text, "oom_kill", "VmRSS:", "absent"), int64(320))
}

func FuzzNumbers(f *testing.F) {
	f.Add("MemTotal: 12 kB\nMemAvailable:\n")
	f.Add("\nVmRSS: -1 kB")
	f.Fuzz(func(t *testing.T, text string) {
		Sum(text, "MemTotal:", "MemAvailable:")
		if Number(text) < 0 {
			t.Errorf("%q is negative", text)
		}
	})
}

func FuzzParseStat(f *testing.F) {
	own, _ := os.ReadFile("/proc/self/stat")
	f.Add("a) Z 1 (b", string(own))
	f.Add("", ")(")
	var numbers []byte // each field holds its own number
	for field := 4; field <= 52; field++ {
		numbers = append(numbers, " "+strconv.Itoa(field)...)
	}
	f.Fuzz(func(t *testing.T, name, rubbish string) {
		parseStat(1, rubbish)
		want := Stat{
			PID: 9, Name: name, State: "S", Parent: 4, Group: 5, Flags: 9, Threads: 20,
			CPUTime: (14 + 15 + 16 + 17) * tick, Ignored: 33, Caught: 34, Status: 52,
		}
		if got, _ := parseStat(9, "9 ("+name+") S"+string(numbers)+"\n"); got != want {
			t.Errorf("got %#v", got)
		}
	})
}
