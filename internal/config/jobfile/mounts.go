package jobfile

import (
	"os"
	"strings"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
)

// readMounts reads a list of mounts, whose items may hold several with commas between them.
func readMounts(v yamlkeys.Value) (mounts []job.Mount) {
	for _, item := range v.Items() {
		for _, word := range item.Words() {
			mounts = append(mounts, yamlkeys.Parse(item, func(string) (job.Mount, error) { return parseMount(word) }))
		}
	}
	return mounts
}

// parseMount is job.ParseMount for a source that may begin with the user's home, as ~.
func parseMount(text string) (job.Mount, error) {
	mount, err := job.ParseMount(text)
	if err != nil || mount.Source != "~" && !strings.HasPrefix(mount.Source, "~/") {
		return mount, err
	}
	home, err := os.UserHomeDir()
	mount.Source = home + mount.Source[len("~"):]
	return mount, err
}
