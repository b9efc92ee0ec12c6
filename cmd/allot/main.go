// Command allot runs commands on shared GPUs.
package main

import (
	"os"

	"github.com/allot/allot/internal/cli"
)

func main() { os.Exit(cli.Main()) }
