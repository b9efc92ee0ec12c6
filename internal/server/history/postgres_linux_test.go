//go:build integration

package history

import (
	"testing"

	"github.com/allot/allot/internal/server/store/pgtest"
)

func TestOnPostgreSQL(t *testing.T) {
	pg := pgtest.Start(t)
	t.Run("hours", func(t *testing.T) { testHours(t, newPastAt(t, pg.NewDatabase())) })
	t.Run("sums", func(t *testing.T) { testSumsOutliveJobs(t, newPastAt(t, pg.NewDatabase())) })
	t.Run("steps", func(t *testing.T) { testAWalkInSteps(t, newPastAt(t, pg.NewDatabase())) })
}
