package queue

import (
	"slices"
	"strings"
)

// Anyone stands for every user, or every partition, in a list of them.
const Anyone = "*"

// ACL is a set of users. The zero ACL is nobody.
type ACL struct {
	Users  []string // Anyone admits everybody
	Groups []string
}

// ParseACL reads a list of users, @groups and "*".
func ParseACL(words []string) (acl ACL) {
	for _, word := range words {
		if group, ok := strings.CutPrefix(word, "@"); ok {
			acl.Groups = append(acl.Groups, group)
		} else {
			acl.Users = append(acl.Users, word)
		}
	}
	return acl
}

// Words is the inverse of ParseACL.
func (a ACL) Words() []string {
	words := slices.Clone(a.Users)
	for _, group := range a.Groups {
		words = append(words, "@"+group)
	}
	return words
}

// Members returns a's users with their groups, and for each of a's groups a user without a name who is only
// in that.
func (a ACL) Members(groupsByUser map[string][]string) (members []User) {
	for _, name := range a.Users {
		members = append(members, User{Name: name, Groups: groupsByUser[name]})
	}
	for _, group := range a.Groups {
		members = append(members, User{Groups: []string{group}})
	}
	return members
}

// IsOpen reports whether a admits everybody.
func (a ACL) IsOpen() bool { return slices.Contains(a.Users, Anyone) }

// Admits reports whether user is in a.
func (a ACL) Admits(user User) bool { return a.IsOpen() || a.names(user) }

func (a ACL) names(user User) bool {
	return slices.Contains(a.Users, user.Name) ||
		slices.ContainsFunc(user.Groups, func(group string) bool { return slices.Contains(a.Groups, group) })
}

// MayAdminister reports whether the tree lets user change others' jobs in q.
func (t *Tree) MayAdminister(q *Queue, user User) bool {
	for ; q != nil; q = q.Parent {
		if q.admins.Admits(user) {
			return true
		}
	}
	return false
}

// maySubmit reports whether user is one of q's submitters, or is named as an
// administrator of it.
func (t *Tree) maySubmit(q *Queue, user User) bool {
	decided := false
	for ; q != nil; q = q.Parent {
		if q.admins.names(user) {
			return true
		}
		if decided {
			continue
		}
		if q.submitters == nil && q.Parent == nil || q.submitters != nil && q.submitters.Admits(user) {
			return true
		}
		decided = q.submitters != nil && t.options.Rules == Native
	}
	return false
}
