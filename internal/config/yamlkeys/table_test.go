package yamlkeys

import (
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
)

type oven struct {
	Name string
	On   bool
	Time time.Duration
}

func readOven(text string) (o oven, given Fields, err error) {
	src := NewSource("o.yaml", MaxFileBytes)
	root := expect.Value(src.Parse([]byte(text)))
	table := Table{
		Into("name", &o.Name, Value.Word),
		{Name: "later"},
		Parsed("state", &o.On, Choice(map[string]bool{"on": true, "off": false}, "%q is neither on nor off")),
		Parsed("time", &o.Time, AtLeast(job.ParseDuration, time.Minute, "the least is 1m")),
	}
	given = root.Fields(table.Keys())
	table.Read(given)
	return o, given, src.Err()
}

func TestATableReadsItsKeysAndLeavesThoseWithoutAReader(t *testing.T) {
	got, given, err := readOven("{Name: a, later: [1], state: ' ON', time: 1m}")
	expect.OK(t, err)
	expect.Equal(t, "oven", got, oven{"a", true, time.Minute})
	expect.Equal(t, "has later", given.Has("later"), true)
}

func TestATableNamesEveryMistake(t *testing.T) {
	_, _, err := readOven("state: 5%q\ntime: 59s\nzebra: 1")
	expect.Error(t, err, `o.yaml:1: state: "5%q" is neither on nor off`, "o.yaml:2: time: the least is 1m",
		`o.yaml:3: unknown key "zebra": the keys here are name, later, state, time`)
}
