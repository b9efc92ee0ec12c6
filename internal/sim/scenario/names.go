// Package scenario reads what the simulator runs.
package scenario

import "github.com/allot/allot/internal/config"

type (
	Scenario = config.Scenario
	Flags    = config.ScenarioFlags
	Change   = config.Change
)

const MaxBytes = config.MaxScenarioBytes

var BindFlags, Load = config.BindScenarioFlags, config.LoadScenario
