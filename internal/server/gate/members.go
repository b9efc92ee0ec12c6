package gate

import (
	"context"
	"errors"
	"maps"
	"slices"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/suggest"
	"github.com/allot/allot/internal/base/unixuser"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/server/rpc"
)

// Members returns the users whom a list names, with the groups that they would have as callers. It refuses
// a group that does not exist. It cannot do so for a user, since a token may be made for any name.
func (g *Gate) Members(ctx context.Context, list queue.ACL) ([]queue.User, error) {
	s := g.settings.Load()
	if s.Groups == nil {
		return unixMembers(ctx, list)
	}
	groups := slices.Sorted(maps.Keys(s.Groups))
	for _, group := range list.Groups {
		if !slices.Contains(groups, group) {
			return nil, rpc.Errorf(connect.CodeInvalidArgument, "the server file has no group %q%s", group, suggest.Hint(group, groups))
		}
	}
	for _, name := range list.Users {
		if slices.Contains(groups, name) && len(s.groupsByUser[name]) == 0 {
			return nil, rpc.Errorf(connect.CodeInvalidArgument, "%q is a group, and no group has a user of that name: write @%[1]s", name)
		}
	}
	return list.Members(s.groupsByUser), nil
}

func unixMembers(ctx context.Context, list queue.ACL) ([]queue.User, error) {
	for _, group := range list.Groups {
		if known, err := unixuser.IsGroup(ctx, group); err != nil {
			return nil, rpc.WithCode(connect.CodeUnavailable, err)
		} else if !known {
			return nil, rpc.Errorf(connect.CodeInvalidArgument, "the server's machine has no group %q", group)
		}
	}
	groupsByUser := map[string][]string{}
	for _, name := range list.Users {
		found, err := unixuser.Lookup(name)
		if err != nil && !errors.Is(err, unixuser.ErrUnknown) {
			return nil, rpc.WithCode(connect.CodeUnavailable, err)
		}
		groupsByUser[name] = found.Groups
	}
	return list.Members(groupsByUser), nil
}
