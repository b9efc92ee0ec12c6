package image

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
)

// Login is a user's secret for one repository, as the JSON of an entry in Docker's config.json. It is
// empty for an anonymous user.
type Login string

// FindLogin returns the login that Docker or Podman would use for ref. It may run the user's credential
// helper.
func FindLogin(ctx context.Context, ref Ref) (Login, error) {
	if ref.Kind != Registry {
		return "", nil
	}
	repository, err := name.NewRepository(ref.Place)
	if err != nil {
		return "", err
	}
	found, err := authn.Resolve(ctx, authn.DefaultKeychain, repository)
	if err != nil {
		return "", fmt.Errorf("cannot read your Docker login: %w", err)
	} else if found == authn.Anonymous {
		return "", nil
	}
	config, err := authn.Authorization(ctx, found)
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(config)
	return Login(text), err
}

func (l Login) authenticator() authn.Authenticator {
	var config authn.AuthConfig
	if json.Unmarshal([]byte(l), &config) != nil {
		return authn.Anonymous
	}
	return authn.FromConfig(config)
}
