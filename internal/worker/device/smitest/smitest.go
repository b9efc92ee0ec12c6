// Package smitest is a stand-in for nvidia-smi, which answers from a state that a
// test scripts. Its formats are checked against captures of real machines, which it
// can also replay, and its failures are those that users have reported.
//
// The stand-in is the test binary itself, so TestMain must begin by calling [Main].
package smitest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/base/expect"
)

// State is all that the stand-in knows.
type State struct {
	// Replay, if set, answers in place of all the rest.
	Replay *Capture
	Cards  []Card
	// Links has the entries of `topo -m` by "0-1", the lower index first. Others are SYS.
	Links map[string]string
	// Broken is what it prints in place of any answer, as when no driver is loaded.
	Broken string
	Hang   bool
	// Old is a driver before R510: it lacks the newer fields, and one lost card fails
	// every query that includes it.
	Old bool
	// R535 is a driver of that branch: it has reset_status in place of a recovery action, and
	// tells of remapped rows only in their own table.
	R535 bool
}

// Card is one GPU. Its index is its place in the list.
type Card struct {
	UUID, Model   string
	MiB, Reserved int
	Utilisation   int
	Processes     []Process
	// Unlisted is memory in use by no listed process: a display's, or any outside a container.
	Unlisted    int
	Uncorrected int    // ECC errors since the last reset
	Recovery    string // the driver's recovery action; "None" if empty
	// Slices put it in MIG mode.
	Slices     []Slice
	Lost, Hang bool
	// Fails is all that it prints for any command that includes this card.
	Fails string
	// Says replaces the values of fields, by their names in a query: "memory.used": "[N/A]".
	Says map[string]string
	// File, if set, hides the card from a caller who may not open it.
	File string
}

// Slice is a MIG device.
type Slice struct {
	UUID, Profile string
	MiB           int
	Processes     []Process
	// Files hide the slice from a caller who may not open them all.
	Files []string
}

// Process is listed for as long as it lives.
type Process struct {
	PID, MiB int
	Name     string // "python" if empty
	// Outside is of another pid namespace, so it is listed whatever lives here.
	Outside bool
}

// Cards returns n idle cards of 40 GiB.
func Cards(n int) []Card {
	cards := make([]Card, n)
	for i := range cards {
		cards[i] = Card{UUID: fmt.Sprintf("GPU-a%d1c2a9e-03b7-d5c4-8f00-5e1b7c9d2a44", i), Model: "NVIDIA A100-SXM4-40GB", MiB: 40960}
	}
	return cards
}

// BusID is the PCI address of the card with an index, as the kernel writes it.
func BusID(index int) string { return fmt.Sprintf("0000:%02x:00.0", 0x1a+index) }

// Host is an installed stand-in.
type Host struct {
	// Dir holds nvidia-smi, and belongs first in PATH.
	Dir string

	tb    testing.TB
	state State
}

const (
	command   = "stand-in-nvidia-smi"
	stateFile = "state.json"
	runsFile  = "runs"
)

// Install makes a stand-in that lists cards, and lasts as long as the test.
func Install(tb testing.TB, cards ...Card) *Host {
	tb.Helper()
	h := &Host{Dir: tb.TempDir(), tb: tb}
	self, err := os.Executable()
	expect.OK(h.tb, err)
	h.point(self)
	h.Change(func(s *State) { s.Cards = cards })
	return h
}

// Share lets other users run it.
func (h *Host) Share() {
	h.tb.Helper()
	program, err := os.ReadFile("/proc/self/exe")
	path := filepath.Join(h.Dir, command)
	expect.OK(h.tb, errors.Join(err, os.WriteFile(path, program, 0o755), os.Chmod(h.Dir, 0o755), os.Chmod(filepath.Dir(h.Dir), 0o755)))
	h.point(path)
}

func (h *Host) point(program string) {
	quote := func(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
	// Under the race detector a program would wait a second before it exits.
	script := fmt.Sprintf("#!/bin/sh\nGORACE=atexit_sleep_ms=0 exec %s %s %s \"$@\"\n", quote(program), command, quote(filepath.Join(h.Dir, stateFile)))
	expect.OK(h.tb, os.WriteFile(filepath.Join(h.Dir, "nvidia-smi"), []byte(script), 0o755))
}

// Change takes effect, all at once, in the runs that begin after it.
func (h *Host) Change(change func(*State)) {
	h.tb.Helper()
	change(&h.state)
	text, err := json.Marshal(h.state)
	path := filepath.Join(h.Dir, stateFile)
	expect.OK(h.tb, errors.Join(err, os.WriteFile(path+".new", text, 0o644), os.Rename(path+".new", path)))
}

// Runs returns the arguments of each run since the last call.
func (h *Host) Runs() []string {
	h.tb.Helper()
	path := filepath.Join(h.Dir, runsFile)
	text, err := os.ReadFile(path)
	expect.OK(h.tb, errors.Join(err, os.Truncate(path, 0)))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

// Main does not return if this process was started as the stand-in.
func Main() {
	if len(os.Args) < 3 || os.Args[1] != command {
		return
	}
	var state State
	text, err := os.ReadFile(os.Args[2])
	if err := errors.Join(err, json.Unmarshal(text, &state)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(exitOther)
	}
	// A run as another user may be unable to write here.
	if runs, err := os.OpenFile(filepath.Join(filepath.Dir(os.Args[2]), runsFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644); err == nil {
		fmt.Fprintln(runs, strings.Join(os.Args[3:], " "))
	}
	os.Exit(state.answer(os.Stdout, os.Args[3:]))
}
