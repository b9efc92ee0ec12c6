package s3

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"strings"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// Location is a place in an object store. The zero value is none.
type Location struct {
	Bucket string
	Prefix string // with no slash at either end; may be empty
}

// ParseLocation reads s3://BUCKET/PREFIX.
func ParseLocation(text string) (Location, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(text), "://")
	bucket, prefix, _ := strings.Cut(rest, "/")
	if !strings.EqualFold(scheme, "s3") || strings.ContainsAny(rest, "@:?") { // what has these may hold a key, and is not repeated
		return Location{}, errors.New("write s3://BUCKET/PREFIX, with any endpoint as a key of its own, or leave storage out for the home")
	}
	if err := s3utils.CheckValidBucketName(bucket); err != nil {
		return Location{}, fmt.Errorf("%q is not the name of a bucket: %w", bucket, err)
	}
	return Location{bucket, path.Clean("/" + prefix)[1:]}, nil
}

func (l Location) String() string { return "s3://" + path.Join(l.Bucket, l.Prefix) }

// ParseEndpoint reads an object store's address, and returns it as SCHEME://HOST. The default scheme is https.
func ParseEndpoint(text string) (string, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/") != "" {
		return "", errors.New("write the endpoint as https://HOST or http://HOST:PORT, with no bucket or key in it")
	}
	return u.Scheme + "://" + u.Host, nil
}

// Settings say how to reach a location. What they leave out comes from the variables that AWS's own tools read.
type Settings struct {
	Location

	Endpoint        string
	Region          string
	CredentialsFile string // in the form of ~/.aws/credentials
	Role            bool   // the credentials are those of the machine's, the container's or the pod's role
}

func (s Settings) endpoint() (string, error) {
	return ParseEndpoint(cmp.Or(s.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "s3.amazonaws.com"))
}

// region is empty if the store is to be asked.
func (s Settings) region() string {
	return cmp.Or(s.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
}

// credentials asks a role's service only when told to, since a machine that has none would wait for it in vain.
func (s Settings) credentials() (*credentials.Credentials, error) {
	if s.Role {
		return credentials.NewIAM(""), nil
	}
	if found := credentials.NewEnvAWS(); s.CredentialsFile == "" {
		if keys, err := found.GetWithContext(nil); err == nil && !keys.SignerType.IsAnonymous() {
			return found, nil
		}
	}
	found := credentials.NewFileAWSCredentials(s.CredentialsFile, "")
	keys, err := found.GetWithContext(nil)
	if err == nil && keys.AccessKeyID != "" {
		return found, nil
	}
	cause := "its profile has no key"
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		cause = failure.Error()
	} else if err != nil {
		cause = "it lacks the profile, or is not in AWS's form" // the parser's own words may quote a key
	}
	return nil, fmt.Errorf("no credentials in the file (%s): set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give storage a credentials_file or role: true", cause)
}
