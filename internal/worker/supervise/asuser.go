package supervise

import (
	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/protocol/wire"
)

// Rights calls a function with the rights of a task's user and no others. Goroutines that the function
// starts have the process's own rights.
type Rights func(func() error) error

// RightsOf returns the rights with which a worker that runs as self runs a submitter's tasks.
func RightsOf(submitter string, self unixuser.User) (Rights, error) {
	user, err := identify(submitter, &wire.Terms{User: self.Name})
	return user.do, err
}

// PrepareDir readies a task's directory ahead of its launch, as its supervisor would.
func (as Rights) PrepareDir(dir string, toMake int) error {
	return as(func() error { return prepareDir(dir, toMake) })
}
