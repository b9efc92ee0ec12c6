package convert

import (
	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
)

func mountsToAPI(mounts []job.Mount) (texts []string) {
	for _, mount := range mounts {
		texts = append(texts, mount.String())
	}
	return texts
}

func imageFromAPI(message *allotv1.StageSpec) (job.Image, error) {
	image := job.Image{Ref: message.Image, Workdir: message.Workdir}
	for _, text := range message.Mounts {
		mount, err := job.ParseMount(text)
		if err != nil {
			return image, err
		}
		image.Mounts = append(image.Mounts, mount)
	}
	return image, nil
}
