// Package access tests tokens, certificates, secrets, and tasks that run as other users.
package access

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
