//go:build integration

package interactive

import "testing"

// It needs no peer, but half a minute of processor time.
func TestAGigabyteThroughATask(t *testing.T) { pipeThroughATask(t, 1<<30) }
