package client

import (
	"context"
	"net/http"
)

// Leader returns the HOST:PORT of the server that leads. The address must have hosts.
func (c *Client) Leader(ctx context.Context) (string, error) { return c.route.choose(ctx) }

// Anonymous returns a way to the leader that checks its certificate against the
// token, and does not send the token.
func (c *Client) Anonymous() http.RoundTripper {
	r := newRoute(c.Address)
	r.address.Token = nil
	return anonymous{r}
}

type anonymous struct{ *route }

func (a anonymous) RoundTrip(request *http.Request) (*http.Response, error) { return a.Do(request) }
