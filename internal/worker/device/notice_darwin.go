package device

import "context"

func noticeClaims(context.Context, string, func()) {}
