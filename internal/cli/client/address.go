package client

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/worker/supervise"
)

// ServerVariable is the environment variable that names a server.
const ServerVariable = "ALLOT_SERVER"

const defaultPort = "7420"

// Address says where to find a server, and which token to call it with.
type Address struct {
	Socket string
	Hosts  []string          // in place of Socket: the HOST:PORT of each server that may lead
	Token  *auth.Token       // required with Hosts
	Home   home.Home         // set if the socket is this home's own, and was not named by the user
	Inside *supervise.Inside // in place of all the others: calls go through the job's supervisor
}

// InHome returns the address of the server whose home is h.
func InHome(h home.Home) Address { return Address{Socket: h.Socket(), Home: h} }

// isLocal reports whether calls go over a Unix socket.
func (a Address) isLocal() bool { return a.Socket != "" || a.Inside != nil }

// String returns the address as ParseAddress reads it.
func (a Address) String() string {
	if a.Inside != nil {
		return "this job's server"
	}
	if a.Socket != "" {
		return "unix://" + a.Socket
	}
	return "https://" + strings.Join(a.Hosts, ",https://")
}

// Find returns the address in ALLOT_SERVER, or else the saved login's, or else
// that of the default home. ALLOT_TOKEN takes the place of a saved token.
//
// Inside an allocation of Slurm's it returns the way through the supervisor, unless ALLOT_TOKEN is set.
func Find() (Address, error) {
	given := strings.TrimSpace(auth.Secret(auth.TokenVariable))
	if inside := supervise.FindInside(); inside != nil && given == "" {
		return Address{Inside: inside}, nil
	}
	address, err := findServer()
	if err != nil {
		return address, err
	}
	token, err := auth.ParseToken(given)
	switch {
	case err == nil:
		address.Token = token
	case errors.Is(err, auth.ErrNotToken) && address.Socket != "": // a socket needs no token
	case given != "":
		return address, fmt.Errorf("%s: %w", auth.TokenVariable, err)
	case address.Token == nil:
		// The saved token is safe to try with any address, since its pin makes the handshake with another
		// cluster's server fail before the token is sent.
		saved, err := loadLogin()
		if saved == nil {
			return address, cmp.Or(err, fmt.Errorf("%s needs a token: set %s, or run `allot login`", address, auth.TokenVariable))
		}
		address.Token = saved.Token
	}
	return address, nil
}

func findServer() (Address, error) {
	if text := strings.TrimSpace(os.Getenv(ServerVariable)); text != "" {
		address, err := ParseAddress(text)
		if err != nil {
			return address, fmt.Errorf("%s: %w", ServerVariable, err)
		}
		return address, nil
	}
	switch saved, err := loadLogin(); {
	case err != nil:
		return Address{}, err
	case saved != nil:
		return *saved, nil
	}
	h, err := home.Default()
	return InHome(h), err
}

// ParseAddress reads unix:///path, or one or more of https://HOST:PORT with
// commas between. Its errors do not repeat the text, which could be a token.
func ParseAddress(text string) (Address, error) {
	text = strings.TrimSpace(text)
	if scheme, path, _ := strings.Cut(text, "://"); strings.EqualFold(scheme, "unix") {
		if !filepath.IsAbs(path) {
			return Address{}, errors.New("a socket's path is absolute: write unix:///path/to/allot.sock")
		}
		return Address{Socket: path}, nil
	}
	var address Address
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		host, err := parseHost(item)
		if err != nil {
			return Address{}, err
		}
		address.Hosts = append(address.Hosts, host)
	}
	if len(address.Hosts) == 0 {
		return Address{}, errAddress
	}
	return address, nil
}

var errAddress = errors.New("write https://HOST:PORT, several of those with commas, or unix:///path/to/allot.sock")

func parseHost(text string) (string, error) {
	if auth.BeginsAsToken(text) {
		return "", fmt.Errorf("this is a token, not an address: %w", errAddress)
	}
	if !strings.Contains(text, "://") && !strings.HasPrefix(text, "/") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil:
		return "", errAddress
	case u.Scheme == "http":
		return "", errors.New("allot has no plain-text mode, since tokens and environments would cross the network readable: write https://")
	case u.Scheme != "https", u.Hostname() == "", u.User != nil, strings.Trim(u.Path, "/") != "", u.RawQuery != "":
		return "", errAddress
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort)), nil
}
