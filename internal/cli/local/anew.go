package local

import (
	"context"
	"errors"

	"github.com/allot/allot/internal/cli/client"
)

// WouldStartAnew reports whether Ensure would start a cluster with no flags.
func WouldStartAnew(ctx context.Context, api *client.Client) bool {
	h := api.Address.Home
	if h == "" || h.UsedByServer() || !errors.Is(api.Probe(ctx), client.ErrNoServer) {
		return false
	}
	r, err := loadRecord(h)
	return r == nil && err == nil
}
