package yarn

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

func readJSON[T any](t *testing.T, path string) (v T) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &v); err != nil {
		t.Fatal(err)
	}
	return v
}

// amounts are whole MiB, cores and devices, under YARN's names.
type amounts map[string]int64

func (a amounts) vector(t *testing.T) resource.Vector {
	v := resource.Vector{}
	for written, n := range a {
		name, err := queue.ParseResource(written)
		if err != nil {
			t.Fatal(err)
		}
		v[name] = resource.Amount(n) * unit(name)
	}
	return v
}

func unit(name resource.Name) resource.Amount {
	if name == resource.Memory {
		return 1
	}
	return resource.One
}

type shares map[string]struct{ Min, Max amounts }

// observed is what YARN made of one file.
type observed struct {
	Expect           json.RawMessage // shares, or "invalid"
	Partitions       map[string]amounts
	ExpectPartitions map[string]shares `json:"expect_partitions"`
}

func (o observed) invalid() bool { return string(o.Expect) == `"invalid"` }

func (o observed) check(t *testing.T, tree *queue.Tree, cluster amounts, tolerance resource.Amount) {
	t.Helper()
	var unlabelled shares
	if err := json.Unmarshal(o.Expect, &unlabelled); err != nil {
		t.Fatal(err)
	}
	checkShares(t, tree, "", cluster, unlabelled, tolerance)
	for partition, want := range o.ExpectPartitions {
		checkShares(t, tree, partition, o.Partitions[partition], want, tolerance)
	}
}

func checkShares(t *testing.T, tree *queue.Tree, partition string, total amounts, want shares, tolerance resource.Amount) {
	t.Helper()
	if len(want) != len(tree.Queues) {
		t.Fatalf("%d queues, want %d", len(tree.Queues), len(want))
	}
	for i, got := range tree.Divide(partition, total.vector(t)) {
		path := tree.Queues[i].Path
		guarantee, limit := want[path].Min.vector(t), want[path].Max.vector(t)
		for name := range total.vector(t) {
			near := func(a, b resource.Amount) bool { return max(a-b, b-a) <= tolerance*unit(name) }
			if !near(got.Guarantee[name], guarantee[name]) || !near(got.Limit[name], limit[name]) {
				t.Errorf("%s in %q has %v, want %v", path, partition, got, queue.Share{Guarantee: guarantee, Limit: limit})
				break
			}
		}
	}
}

func TestEffectiveCapacities(t *testing.T) {
	type testCase struct {
		observed
		Name, Quirk string
		Cluster     amounts
		Properties  map[string]string
		Tolerance   resource.Amount
	}
	for _, c := range readJSON[struct{ Cases []testCase }](t, "testdata/effective.json").Cases {
		t.Run(c.Name, func(t *testing.T) {
			var pairs []string
			for _, name := range slices.Sorted(maps.Keys(c.Properties)) {
				pairs = append(pairs, strings.TrimPrefix(name, prefix), c.Properties[name])
			}
			file, err := Parse("c.xml", xmlOf(pairs...))
			if err != nil {
				if !c.invalid() {
					t.Fatal(err)
				}
				return
			}
			total := c.Cluster.vector(t)
			warnings := slices.Concat(file.Warnings, file.WarningsFor("", total))
			switch {
			case c.invalid() || c.Quirk != "":
				if len(warnings) == 0 {
					t.Error("neither refused nor warned")
				}
			case c.Name == "vector: unknown unit GB means MB":
				// vectors.json asks for 10GB to be read as it was meant.
				if got := file.Tree.Divide("", total)[1].Guarantee[resource.Memory]; got != 10240 || len(warnings) == 0 {
					t.Errorf("%d MiB and the warnings %q, want 10240 and a warning", got, warnings)
				}
			default:
				c.check(t, file.Tree, c.Cluster, c.Tolerance)
			}
		})
	}
}

// meant is how allot reads the values that YARN misreads, by their case's name.
var meant = map[string]string{
	"plain value with percent sign":      "50%",
	"plus sign":                          "5%",
	"capital W":                          "5w",
	"exponent":                           "100%",
	"leading newline":                    "50%",
	"leading tab":                        "50%",
	"newline inside brackets":            "[cpus=2, memory=1Gi]",
	"empty last value":                   "[memory=1Gi]",
	"no memory":                          "[cpus=4, gpu=2]",
	"zero memory":                        "[cpus=4, memory=0Mi]",
	"zero percent memory":                "[memory=0%, gpu=100%]",
	"names are case sensitive":           "[cpus=2, memory=1Gi]",
	"vCores is another name":             "[cpus=2, memory=1Gi]",
	"gpu is not an alias":                "[memory=1Gi, gpu=2]",
	"unit G is decimal":                  "[memory=1Gi]",
	"unit M is decimal":                  "[memory=1000Mi]",
	"unit T":                             "[memory=1Ti]",
	"unit k":                             "[memory=4Mi]",
	"unit m is milli":                    "[memory=4Gi]",
	"fraction is cut before conversion":  "[memory=1536Mi]",
	"half a Gi is nothing":               "[cpus=1, memory=512Mi]",
	"GB is not a unit":                   "[memory=10Gi]",
	"g is not a unit":                    "[memory=10Gi]",
	"units on gpu also convert to Mi":    "[memory=1Gi]",
	"capital W in a vector is absolute":  "[memory=3w]",
	"fractional absolute":                "[cpus=1.5, memory=1Gi]",
	"negative memory":                    "[cpus=2]",
	"large absolute loses precision":     "[memory=16777217Mi]",
	"units on vcores also convert to Mi": "[memory=1Gi]",
}

func TestVectors(t *testing.T) {
	type testCase struct {
		Name, Basis, Queue, Value string
		Expect                    json.RawMessage
	}
	for _, c := range readJSON[struct{ Cases []testCase }](t, "testdata/vectors.json").Cases {
		t.Run(c.Name, func(t *testing.T) {
			file := mustParse(t, "legacy-queue-mode.enabled", "false", "root.queues", "test", c.Queue+".capacity", c.Value)
			got := file.Tree.Allotment(file.Tree.Lookup(c.Queue), "").Capacity
			warned := slices.ContainsFunc(file.Warnings, func(w string) bool { return strings.Contains(w, c.Queue+".capacity: ") })
			var terms map[string]struct {
				Type  string
				Value float64
			}
			switch want, misread := meant[c.Name]; {
			case misread:
				if c.Basis != "derived" || got.String() != want || warned == (c.Name == "large absolute loses precision") {
					t.Errorf("read as %s with the warnings %q, want %s", got, file.Warnings, want)
				}
			case json.Unmarshal(c.Expect, &terms) != nil: // "empty" or "error"
				if len(got) > 0 || !warned && c.Value != "" {
					t.Errorf("read as %s with the warnings %q, want nothing and a warning", got, file.Warnings)
				}
			default:
				for written, want := range terms {
					name, _ := queue.ParseResource(written)
					term, _ := got.Term(name)
					value := term.Value.Float()
					if term.Kind == queue.Absolute {
						value = float64(term.Value) / float64(unit(name))
					}
					if term.Kind.String() != want.Type || float32(value) != float32(want.Value) {
						t.Errorf("%s is %s %v, want %v", written, term.Kind, value, want)
					}
				}
			}
		})
	}
}

func TestRealFiles(t *testing.T) {
	data := os.Getenv("ALLOT_TEST_DATA")
	if data == "" {
		t.Skip("ALLOT_TEST_DATA is not set")
	}
	dir := filepath.Join(data, "capacity-scheduler")
	expected := readJSON[struct {
		Cluster amounts
		Files   map[string]struct {
			observed
			IfTolerated *struct {
				observed
				Without []string
			} `json:"if_tolerated"`
		}
	}](t, filepath.Join(dir, "expected.json"))
	paths, _ := filepath.Glob(filepath.Join(dir, "*.xml"))
	for i, path := range paths {
		paths[i] = filepath.Base(path)
	}
	if diff := cmp.Diff(slices.Sorted(maps.Keys(expected.Files)), paths); diff != "" {
		t.Fatalf("the files differ from those expected:\n%s", diff)
	}
	for name, want := range expected.Files {
		t.Run(name, func(t *testing.T) {
			text, err := textfile.Read(filepath.Join(dir, name), MaxFileSize)
			if err != nil {
				t.Fatal(err)
			}
			file, err := Parse(name, text)
			switch {
			case want.invalid() && want.IfTolerated == nil:
				if err == nil && len(file.Tree.Warnings()) == 0 {
					t.Error("neither refused nor warned")
				}
			case err != nil:
				t.Fatal(err)
			case want.invalid():
				want.IfTolerated.check(t, file.Tree, expected.Cluster, 1)
				if key := want.IfTolerated.Without[0]; !strings.Contains(strings.Join(file.Warnings, "\n"), key) {
					t.Errorf("no warning names %s: %q", key, file.Warnings)
				}
			default:
				want.check(t, file.Tree, expected.Cluster, 1)
			}
		})
	}
}
