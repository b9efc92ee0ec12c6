package openssh

import "github.com/pkg/sftp"

// SFTPCommand is the hidden command that runs [ServeSFTP] beside a task.
const SFTPCommand = "sftp-server"

// ServeSFTP answers sftp and scp on stdin and stdout, with this process's rights and directory.
func ServeSFTP() error {
	server, err := sftp.NewServer(stdio{})
	if err != nil {
		return err
	}
	return server.Serve()
}
