//go:build integration

// Package dashboard tests the dashboard in a real browser.
package dashboard

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
