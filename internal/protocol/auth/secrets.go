package auth

import (
	"cmp"
	"os"
	"sync"
)

// The environment variables that hold secrets.
const (
	TokenVariable = "ALLOT_TOKEN"
	StoreVariable = "ALLOT_STORE"
)

var withdrawn struct {
	sync.Mutex
	values map[string]string
}

// WithdrawSecrets takes allot's secrets out of the environment, so that no job
// and no child of this process inherits them. Secret still finds them.
func WithdrawSecrets() {
	withdrawn.Lock()
	defer withdrawn.Unlock()
	withdrawn.values = map[string]string{}
	for _, name := range []string{TokenVariable, StoreVariable} {
		withdrawn.values[name] = os.Getenv(name)
		_ = os.Unsetenv(name)
	}
}

// Secret returns the value that this process was given for a variable.
func Secret(name string) string {
	withdrawn.Lock()
	defer withdrawn.Unlock()
	return cmp.Or(os.Getenv(name), withdrawn.values[name])
}
