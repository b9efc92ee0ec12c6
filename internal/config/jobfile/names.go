// Package jobfile reads job files, and the flags that stand for their keys.
package jobfile

import "github.com/allot/allot/internal/config"

type Flags = config.JobFlags

const LastJob, TakeSnapshot = config.LastJob, config.TakeSnapshot

var BindFlags, Load = config.BindJobFlags, config.LoadJob
