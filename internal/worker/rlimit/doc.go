// Package rlimit carries a submitter's process limits, as `ulimit -S` shows them, to their tasks.
package rlimit
