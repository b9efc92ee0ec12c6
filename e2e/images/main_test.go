// Package images tests tasks that run in container images, which come from Debian's docker-registry on loopback.
package images

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
