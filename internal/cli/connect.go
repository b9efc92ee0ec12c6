package cli

import "github.com/allot/allot/internal/client"

// dial returns a client of the server that the environment names. It starts none.
func dial() (*client.Client, error) {
	address, err := client.Find()
	if err != nil {
		return nil, err
	}
	return client.New(address), nil
}
