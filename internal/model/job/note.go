package job

import "github.com/allot/allot/internal/base/lazy"

// A note can be cut short, so a quotation may lack its end.
var quotation = lazy.Regexp(`"(?:[^"\\]|\\.)*"?`)

// Unquoted returns a note without what it quotes, which may be its job's command or paths.
func Unquoted(note string) string { return quotation().ReplaceAllString(note, `"..."`) }
