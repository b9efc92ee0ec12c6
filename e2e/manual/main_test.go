// Package manual tests the documentation: it follows every link, and runs the README, the
// getting-started page and the guides as they are printed.
//
// A page's console blocks run from top to bottom in one shell, in a folder that has a copy of
// examples/. Each command must succeed and print what the page shows, apart from times, allot's
// version and home, the user's name and the widths of columns. A line of "..." stands for any
// lines. A command that only looks, such as `allot jobs`, is repeated until it prints that.
//
// A mark, written <!-- test: MARK --> on a line above a block, changes what is done with it:
//
//	file NAME      the block is saved as that file
//	excerpt NAME   the block's lines must stand in that file of the project
//	skip REASON    the block cannot run here
//	exits CODE     its commands exit with that code
//	any-order      the lines of output may come in any order
//	last-line      of the output that is shown, only the last line must be printed
//	varies REGEXP  what matches may differ
//
// A block of another language than console needs one of the first three.
package manual

import (
	"testing"

	"github.com/allot/allot/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
