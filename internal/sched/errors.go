package sched

import (
	"errors"
	"fmt"
)

// An error from an event wraps one of these, unless it is a refusal of the event's input.
var (
	ErrNotFound = errors.New("not found")
	ErrConflict = errors.New("not possible in the present state")
)

// kindError matches its kind without repeating it in the message.
type kindError struct {
	kind    error
	message string
}

func (e kindError) Error() string { return e.message }
func (e kindError) Unwrap() error { return e.kind }

func notFound(format string, args ...any) error {
	return kindError{ErrNotFound, fmt.Sprintf(format, args...)}
}

func conflict(format string, args ...any) error {
	return kindError{ErrConflict, fmt.Sprintf(format, args...)}
}
