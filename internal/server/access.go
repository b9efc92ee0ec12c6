package server

import (
	"fmt"
	"net"
	"os"
	"os/user"
	"slices"
	"strconv"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/queue"
	"github.com/allot/allot/internal/store"
	"github.com/allot/allot/internal/unixsock"
)

// This file holds every rule on who may do what.

// peer is the Unix user at the other end of a connection, with their Unix groups.
type peer struct {
	queue.User

	uid int
}

// caller is who makes a request.
type caller struct {
	queue.User

	admin bool
}

func peerOf(conn net.Conn) (peer, error) {
	credentials, err := unixsock.Peer(conn.(*net.UnixConn))
	if err != nil {
		return peer{}, fmt.Errorf("the server cannot tell who is calling: %w", err)
	}
	return lookUp(credentials.UID, credentials.GID), nil
}

// lookUp names a user and their groups. What has no name goes by its number.
func lookUp(uid, gid int) peer {
	p := peer{queue.User{Name: strconv.Itoa(uid)}, uid}
	groupIDs := []string{strconv.Itoa(gid)}
	if account, err := user.LookupId(p.Name); err == nil {
		p.Name = account.Username
		others, _ := account.GroupIds()
		groupIDs = append(groupIDs, others...)
	}
	for _, name := range groupIDs {
		if group, err := user.LookupGroupId(name); err == nil {
			name = group.Name
		}
		if !slices.Contains(p.Groups, name) {
			p.Groups = append(p.Groups, name)
		}
	}
	return p
}

// identify decides whether a peer may connect, and as whom. Tasks run as their
// worker's user, so letting in anyone else would hand them that account.
func identify(p peer, settings *settings) (caller, error) {
	if self := os.Geteuid(); p.uid != self && p.uid != 0 {
		return caller{}, fmt.Errorf("this server runs every task as %s, so only that user and root may use it, not %s; set ALLOT_HOME to a folder of your own to run another",
			lookUp(self, os.Getegid()).Name, p.Name)
	}
	who := caller{User: p.User, admin: true}
	if settings.Groups != nil {
		who.Groups = settings.groupsByUser[who.Name]
	}
	return who, nil
}

// mayControl returns an error unless c may change a job and read its output.
func (c caller) mayControl(j *store.Job, tree *queue.Tree) error {
	if c.admin || c.Name == j.Owner.Name || tree.MayAdminister(tree.Lookup(j.Queue), c.User) {
		return nil
	}
	return errorf(connect.CodePermissionDenied, "job %d belongs to %s: only its owner or an administrator of %s may change it or read its output", j.ID, j.Owner.Name, j.Queue)
}

// mayOperate returns an error unless c may reload or stop the server, or be a worker.
func (c caller) mayOperate() error {
	if c.admin {
		return nil
	}
	return errorf(connect.CodePermissionDenied, "%s is not an administrator of this server", c.Name)
}
