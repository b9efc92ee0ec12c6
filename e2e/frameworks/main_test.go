//go:build integration

// Package frameworks tests PyTorch, Lightning, accelerate and JAX, run unchanged.
package frameworks

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
