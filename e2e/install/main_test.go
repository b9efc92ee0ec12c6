//go:build integration

// Package install tests installing a release, and upgrading from the last one.
package install

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
