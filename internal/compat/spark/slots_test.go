package spark

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/allot/allot/internal/model/resource"
)

// TestStageProfiles compares with what Spark 4.1.2 made of a stage's own request.
func TestStageProfiles(t *testing.T) {
	var file struct {
		Cases []struct {
			Name, Properties string
			Profile          *struct {
				CPUs      int
				Resources map[resource.Name]float64
			} `json:"task_profile"`
			Expect struct {
				OK       bool
				Slots    int           `json:"slots_per_executor"`
				Limiting resource.Name `json:"limiting_resource"`
			}
		}
	}
	text, err := os.ReadFile("testdata/conf.json")
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	if err != nil {
		t.Fatal(err)
	}
	ran := 0
	for _, c := range file.Cases {
		if c.Profile == nil {
			continue
		}
		ran++
		conf, _ := ParseProperties([]byte(c.Properties))
		executor, err := conf.Size(Executor)
		if err != nil {
			t.Fatal(err)
		}
		got, err := Profile{c.Profile.CPUs, c.Profile.Resources}.Slots(executor, true)
		if want := (Slots{c.Expect.Slots, c.Expect.Limiting}); got != want || (err == nil) != c.Expect.OK {
			t.Errorf("%s: got %+v and %v, want %+v", c.Name, got, err, c.Expect)
		}
	}
	if ran == 0 {
		t.Error("no case has a profile")
	}
}
