// Package spark tests Spark applications, on a stand-in for Spark and on the real one.
package spark

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) {
	harness.ActAs(sparkVariable, standInForSpark)
	harness.Main(m)
}

func TestScripts(t *testing.T) { harness.RunScripts(t) }
