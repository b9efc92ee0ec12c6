package openssh

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"golang.org/x/crypto/ssh"

	"github.com/allot/allot/internal/base/atomicfile"
	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/files/home"
)

// HostSuffix turns the name of a job or a task into a host's.
const HostSuffix = ".allot"

// keyAlias is the one name under which ssh knows the key of every such host.
const keyAlias = "allot"

// HostKey is the key with which [Serve] proves itself. Each user has their own, which never leaves their
// machine, and ssh is told to accept no other.
type HostKey struct {
	signer     ssh.Signer
	knownHosts string // the file that lists it for ssh
}

// LoadHostKey reads the user's key, which lies beside their login, and makes it if there is none.
func LoadHostKey() (HostKey, error) {
	login, err := home.LoginFile()
	if err != nil {
		return HostKey{}, err
	}
	dir, err := filepath.Abs(filepath.Join(filepath.Dir(login), "ssh"))
	if err := errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return HostKey{}, err
	}
	lock := flock.New(filepath.Join(dir, "lock")) // an editor opens several connections at once
	if err := lock.Lock(); err != nil {
		return HostKey{}, err
	}
	defer lock.Close()

	path := filepath.Join(dir, "host_key")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = makeKey(path)
	}
	if err != nil {
		return HostKey{}, err
	}
	key := HostKey{knownHosts: filepath.Join(dir, "known_hosts")}
	key.signer, err = ssh.ParsePrivateKey(text)
	if err != nil {
		return HostKey{}, fmt.Errorf("%s is damaged; remove it, and allot makes another: %w", path, err)
	}
	line := keyAlias + " " + string(ssh.MarshalAuthorizedKey(key.signer.PublicKey()))
	if known, _ := os.ReadFile(key.knownHosts); string(known) == line {
		return key, nil
	}
	return key, atomicfile.WritePrivate(key.knownHosts, []byte(line))
}

func makeKey(path string) ([]byte, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return nil, err
	}
	text := pem.EncodeToMemory(block)
	return text, atomicfile.WritePrivate(path, text)
}

// Config returns the lines for ~/.ssh/config. proxy is the command that runs [Serve], without the host's
// name, which is its last argument.
func (k HostKey) Config(proxy []string) (string, error) {
	if strings.ContainsAny(k.knownHosts+strings.Join(proxy, ""), "\r\n") {
		return "", errors.New("ssh's configuration cannot hold a path with a line break")
	}
	words := make([]string, len(proxy))
	for i, word := range proxy {
		words[i] = quote(word)
	}
	literal := strings.NewReplacer("%", "%%").Replace
	// %n is the host as it was typed. A master connection would outlive the job that `last` meant.
	return fmt.Sprintf(`Host *%s
  ProxyCommand %s '%%n'
  HostKeyAlias %s
  UserKnownHostsFile "%s"
  StrictHostKeyChecking yes
  ControlPath none
`, HostSuffix, literal(strings.Join(words, " ")), keyAlias, strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(literal(k.knownHosts))), nil
}

var plainWord = lazy.Regexp(`^[-\w/.:,=@+]+$`)

// quote makes a word stand for itself in a shell.
func quote(word string) string {
	if plainWord().MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
