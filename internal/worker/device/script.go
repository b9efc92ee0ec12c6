package device

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/allot/allot/internal/base/textfile"
	"github.com/allot/allot/internal/compat/spark"
)

// runScript returns the addresses that request's discovery script prints, and a description of the
// script.
func (f *finder) runScript(ctx context.Context, request spark.Request) (addresses []string, source string, err error) {
	script := "discovery script " + request.Script
	// An absolute path keeps a bare name from being looked up in PATH.
	path, err := filepath.Abs(request.Script)
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", script, err)
	}
	output, err := f.limits.run(ctx, path)
	if errors.Is(err, syscall.ENOEXEC) {
		output, err = f.limits.run(ctx, "/bin/sh", path) // it has no #! line
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, "", fmt.Errorf("%s: %s", script, whyNotStarted(request.Script, pathErr.Err))
	}
	var listing spark.Listing
	if err == nil {
		listing, err = parseScriptOutput(output.stdout, request)
	}
	if err != nil {
		return nil, "", fmt.Errorf("%s failed: %w; %s", script, err, output)
	}
	for _, warning := range listing.Warnings {
		f.warn(script + ": " + warning)
	}
	return listing.Addresses[request.Name], fmt.Sprintf("the %s (%s)", script, output), nil
}

func parseScriptOutput(stdout []byte, request spark.Request) (spark.Listing, error) {
	text, err := textfile.Decode(bytes.NewReader(stdout), "its output", int64(len(stdout)))
	if err != nil {
		return spark.Listing{}, err
	}
	listing, err := spark.ParseScriptOutput(text, request)
	if err != nil {
		return spark.Listing{}, fmt.Errorf("bad output: %w", err)
	}
	return listing, nil
}

// whyNotStarted explains an error from exec, whose own words mislead.
func whyNotStarted(path string, cause error) string {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && strings.ContainsAny(path, ` "'`):
		return "the file does not exist; the setting is one path, with no arguments or quotes"
	case errors.Is(err, fs.ErrNotExist):
		return "the file does not exist"
	case err != nil:
		return cause.Error()
	case info.IsDir():
		return "it is a folder"
	case errors.Is(cause, fs.ErrPermission):
		return "it is not executable; chmod +x makes it so"
	case errors.Is(cause, fs.ErrNotExist):
		return "the interpreter on its #! line does not exist, or that line ends in CRLF"
	default:
		return cause.Error()
	}
}
