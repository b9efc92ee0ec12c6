package leader

import (
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
)

// UseFromWire returns what a worker says of an attempt's use, fit to be kept.
func UseFromWire(message *allotv1.Use) job.Use {
	use := convert.UseFromAPI(message)
	use.Warning = strings.Clone(clip(use.Warning, maxTextBytes))
	return use
}
