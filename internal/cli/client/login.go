package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/allot/allot/internal/base/atomicfile"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/auth"
)

type savedLogin struct {
	Server string `json:"server"`
	Token  string `json:"token"`
}

// loadLogin returns the saved login, or nil if there is none.
func loadLogin() (*Address, error) {
	path, err := home.LoginFile()
	if err != nil {
		return nil, nil //nolint:nilerr // with no place for a login, there is none
	}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, nil // HOME may be another user's, as after su
	} else if err != nil {
		return nil, err
	}
	var saved savedLogin
	jsonErr := json.Unmarshal(text, &saved)
	address, addressErr := ParseAddress(saved.Server)
	address.Token, err = auth.ParseToken(saved.Token)
	if cmp.Or(jsonErr, addressErr, err) != nil {
		return nil, fmt.Errorf("the login in %s is damaged: run `allot login` again, or `allot logout`", path)
	}
	return &address, nil
}

// SaveLogin makes Find return address from now on. It returns the path of the file, which only this
// user can read.
func SaveLogin(address Address) (string, error) {
	path, err := home.LoginFile()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	text, err := json.Marshal(savedLogin{address.String(), address.Token.Reveal()})
	if err != nil {
		return "", err
	}
	return path, atomicfile.WritePrivate(path, text)
}

// ForgetLogin removes the saved login, and reports whether there was one.
func ForgetLogin() (bool, error) {
	path, err := home.LoginFile()
	if err == nil {
		err = os.Remove(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}
