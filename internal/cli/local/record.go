package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/allot/allot/internal/base/atomicfile"
	"github.com/allot/allot/internal/files/home"
)

// deviceVariables decide which devices a worker finds and claims.
var deviceVariables = []string{
	"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ALLOT_CLAIMS_DIR", "ALLOT_SYSROOT",
}

// record is how a background cluster was started. It is stored in the home from `up` until `down`, so
// finding one with no server running means a crash. It then says how to bring back the node that
// running tasks are on.
type record struct {
	Flags Flags
	Dir   string            // what relative paths start from
	Env   map[string]string // those of deviceVariables that were set
}

func newRecord(flags Flags) record {
	dir, _ := os.Getwd() // if the folder is gone, no relative path can work anyway
	r := record{Flags: flags, Dir: dir, Env: map[string]string{}}
	for _, name := range deviceVariables {
		if value, ok := os.LookupEnv(name); ok {
			r.Env[name] = value
		}
	}
	return r
}

// environ returns this process's environment, with r's device variables.
func (r record) environ() []string {
	environ := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(deviceVariables, name)
	})
	for name, value := range r.Env {
		environ = append(environ, name+"="+value)
	}
	return environ
}

func recordPath(h home.Home) string { return filepath.Join(string(h), "up.json") }

// loadRecord returns h's record, or nil if it has none.
func loadRecord(h home.Home) (*record, error) {
	text, err := os.ReadFile(recordPath(h))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var r record
	if err := json.Unmarshal(text, &r); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; remove it, and give `allot up` its flags again", recordPath(h), err)
	}
	return &r, nil
}

func (r record) save(h home.Home) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicfile.WritePrivate(recordPath(h), text)
}

// Forget removes h's record, so that no background cluster is restarted there.
func Forget(h home.Home) error {
	if err := os.Remove(recordPath(h)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
