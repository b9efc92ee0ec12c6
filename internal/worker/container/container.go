// Package container gives a process an image's files in place of the host's, with no daemon.
//
// A container is a user namespace and a mount namespace, and nothing more. Its processes keep their
// user, and the host's network, pids and cgroups, so they are measured, signalled and reached like any
// task's. Its root is an overlay: the image is below, and its own changes are in a scratch folder.
//
// A process is started in new namespaces ([Isolate]). It then makes a container ([Build]) or joins one
// ([Enter]), and gives up its powers ([Seal]) before it runs the user's program. Even under a root worker
// it has only the user's rights to the host's files from its first instruction, so no mount can give
// more than those. Root contributes just the two folders that the user cannot reach ([Lend]).
package container

import "errors"

// ErrUnsupported marks a failure to make a container that is the node's, whatever the image.
var ErrUnsupported = errors.New("this node cannot run images")
