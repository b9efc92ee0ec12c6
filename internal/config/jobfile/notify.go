package jobfile

import (
	"strings"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

func readNotify(v yamlkeys.Value) (notify job.Notify) {
	for _, word := range v.Words() {
		switch strings.ToLower(word) {
		case "start":
			notify.Start = true
		case "end":
			notify.End = true
		case "failure":
			notify.Failure = true
		case "none":
		default:
			v.Failf("notify takes end, failure, start or none, and not %q: the server file says where messages go", word)
		}
	}
	return notify
}
