package client

import (
	"context"
	"fmt"
	"os"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/image"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/launch"
)

// PinImages pins a job's images to their digests, and adds the user's logins for them to its environment.
func PinImages(ctx context.Context, spec *job.Spec) error {
	pinned, logins := map[string]string{}, map[string]string{}
	for i := range spec.Stages {
		wanted := &spec.Stages[i].Image
		if wanted.Ref != "" && pinned[wanted.Ref] == "" { // stages that name one tag get one image
			ref, login, err := PinImage(ctx, wanted.Ref, spec.Dir)
			if err != nil {
				return err
			}
			pinned[wanted.Ref] = ref
			if login != "" {
				logins[ref] = login
			}
		}
		wanted.Ref = pinned[wanted.Ref]
	}
	spec.Environ = launch.WithLogins(spec.Environ, logins)
	return nil
}

// PinImage returns a reference with its digest, and the user's login for it. A relative path is taken from
// dir. A reference that has a digest already is accepted while its registry is down.
func PinImage(ctx context.Context, text, dir string) (pinned, login string, _ error) {
	ref, err := image.Parse(text)
	if err != nil {
		return "", "", err
	}
	if below, inHome := strings.CutPrefix(ref.Place, "~/"); inHome { // a shell leaves it alone after "oci:"
		ref.Place, dir = below, os.Getenv("HOME")
	}
	var access image.Access
	access.Login, err = image.FindLogin(ctx, ref)
	if err == nil {
		ref, err = image.Pin(ctx, ref.From(dir), access)
	}
	if err != nil && (!ref.Pinned() || !image.IsOutage(err)) {
		return "", "", fmt.Errorf("cannot use the image %s: %w", ref.Name(), err)
	}
	return ref.String(), string(access.Login), nil
}

// LoginsFor returns the user's present logins for a job's images, by their references. It leaves out any
// that it cannot read, since a node may not need them.
func LoginsFor(ctx context.Context, spec *allotv1.JobSpec) map[string]string {
	logins := map[string]string{}
	for _, stage := range spec.GetStages() {
		if ref, err := image.Parse(stage.Image); err == nil {
			if login, _ := image.FindLogin(ctx, ref); login != "" {
				logins[stage.Image] = string(login)
			}
		}
	}
	return logins
}
