package queue

import (
	"errors"
	"strings"
	"testing"
)

func teams(options Options) *Tree {
	return treeOf(options,
		Spec{Name: "research", Submitters: &ACL{Groups: []string{"lab"}}, Admins: ACL{Users: []string{"boss"}}, Children: []Spec{
			{Name: "vision"}, {Name: "batch"}, {Name: "guests", Submitters: &ACL{Users: []string{"guest"}}},
		}},
		Spec{Name: "old", Stopped: true, Children: []Spec{{Name: "batch"}}},
		Spec{Name: "homes", Children: []Spec{{Name: "u_dot_1"}, {Name: "ops"}}},
	)
}

type routing struct {
	name string
	user User
	err  error
	want string // the path, or a part of the error
}

func checkRoutes(t *testing.T, tree *Tree, routes ...routing) {
	t.Helper()
	for _, c := range routes {
		q, err := tree.Route(c.name, c.user)
		if !errors.Is(err, c.err) || err == nil && q.Path != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("Route(%q, %v) = %v, %v, want %q", c.name, c.user, q, err, c.want)
		}
	}
}

func TestRoute(t *testing.T) {
	member, guest := User{"u1", []string{"staff", "lab"}}, User{Name: "guest"}
	checkRoutes(t, teams(Options{}),
		routing{"vision", member, nil, "root.research.vision"},
		routing{"research.batch", member, nil, "root.research.batch"},
		routing{" root.research.batch ", User{Name: "boss"}, nil, "root.research.batch"},
		routing{"guests", guest, nil, "root.research.guests"},
		routing{"guests", member, ErrForbidden, `forbidden to "u1"`},
		routing{"vision", guest, ErrForbidden, "root.research.vision"},
		routing{"visoin", member, ErrUnknown, `did you mean "vision"?`},
		routing{"", member, ErrUnknown, "names no queue"},
		routing{"batch", member, ErrAmbiguous, "root.research.batch or root.old.batch"},
		routing{"homes", member, ErrParent, "root.homes.u_dot_1 or root.homes.ops"},
		routing{"old.batch", member, ErrStopped, "root.old.batch is stopped"},
	)
	checkRoutes(t, teams(Options{Rules: LegacyYARN}), routing{"vision", guest, nil, "root.research.vision"})
	checkRoutes(t, treeOf(Options{}, Spec{Name: "only"}), routing{"", guest, nil, "root.only"})
	checkRoutes(t, Default(), routing{"", guest, nil, "root.default"}, routing{"gpu", guest, ErrUnknown, "choose root.default"})
}

func TestMappings(t *testing.T) {
	options := Options{Mappings: []Mapping{
		{User: "guest", Queue: "guests"}, {Group: "staff", Queue: "homes.%secondary_group"}, {User: Anyone, Queue: "homes.%user"},
	}}
	checkRoutes(t, teams(options),
		routing{"", User{Name: "guest"}, nil, "root.research.guests"},
		routing{"default", User{Name: "u.1"}, nil, "root.homes.u_dot_1"},
		routing{"", User{"u2", []string{"staff", "x", "ops"}}, nil, "root.homes.ops"},
		routing{"ops", User{Name: "guest"}, nil, "root.homes.ops"},
		routing{"", User{Name: "u3"}, ErrUnknown, "names no queue"},
	)
	options.MappingsOverride = true
	checkRoutes(t, teams(options), routing{"ops", User{Name: "guest"}, nil, "root.research.guests"})
}

func TestMayAdminister(t *testing.T) {
	tree, boss := teams(Options{}), User{Name: "boss"}
	vision := tree.Lookup("root.research.vision")
	if !tree.MayAdminister(vision, boss) || tree.MayAdminister(vision, User{Name: "u1"}) || tree.MayAdminister(tree.Lookup("root.old"), boss) {
		t.Error("boss alone should administer root.research, and nothing else")
	}
}
