package pool

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
)

// checkingEngine answers dry runs with refusal.
type checkingEngine struct {
	*fakeEngine
	refusal error
	checks  int
}

func (e *checkingEngine) Check(context.Context, Size) error {
	e.checks++
	return e.refusal
}

func newCheckedWorld(t *testing.T) (*world, *checkingEngine) {
	w := newWorld(t, usual)
	engine := &checkingEngine{fakeEngine: w.engine, refusal: errors.New("invalid partition")}
	w.driver.engine = engine
	w.pass(2 * time.Second)
	w.reports(Failing, "invalid partition")
	return w, engine
}

func TestARefusalShowsBeforeWorkWaitsAndUntilItIsMended(t *testing.T) {
	w, engine := newCheckedWorld(t)
	w.engineHas()
	engine.refusal = nil
	w.pass(time.Hour)
	w.reports(Ready, "")
	expect.Equal(t, "dry runs", engine.checks, 2)

	engine.refusal = errors.New("invalid account")
	w.driver.Retry()
	w.pass(2 * time.Second)
	w.reports(Failing, "invalid account")
}

func TestAFailedDryRunKeepsNoWorkerFromBeingAskedFor(t *testing.T) {
	w, _ := newCheckedWorld(t)
	w.submit(1, false)
	w.pass(time.Second)
	w.bootAll()
	w.pass(time.Second)
	w.engineHas("w1")
	w.reports(Ready, "")
}
