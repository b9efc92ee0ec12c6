package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/allot/allot/internal/files/blob"
	"github.com/allot/allot/internal/files/blob/s3"
	"github.com/allot/allot/internal/server/store"
)

// With the setting storage, blobs and ended logs are in a bucket, and a server that looked for them anywhere
// else would take them for lost. So the first server to use a bucket leaves a mark in it, and records the
// bucket in the store as it begins to lead. From then on no server leads without the mark.

const (
	// storageRecord names the store's record of its bucket.
	storageRecord = "storage"
	// markTimeout is how long a starting server waits to see the mark.
	markTimeout = 10 * time.Second
)

// bucketFolder returns the part of the bucket that holds one kind of this store's blobs.
func (s *Server) bucketFolder(kind ...string) blob.Store {
	return s.bucket.Within(path.Join(s.db.ID(), path.Join(kind...)))
}

// openBucket opens the bucket that the settings name, if any. One that is in use may be down for now.
func (s *Server) openBucket(ctx context.Context) (err error) {
	settings := s.settings.Load().Storage
	if settings.Bucket == "" {
		return s.checkNoBucket(ctx)
	}
	s.bucket, err = s3.Open(settings)
	if err != nil {
		return fmt.Errorf("storage: %w", err)
	}
	s.archiver = newArchiver(s)
	recorded, err := s.recordedBucket(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	if recorded == "" {
		return s.markBucket(ctx)
	}
	if _, err := s.bucketFolder().Stat(ctx, "mark"); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("storage: %s does not hold this cluster's snapshots, files and logs, which began in %s: copy them there. "+
			"If they are gone for good, make the empty object %[1]s/%[3]s/mark", settings.Location, recorded, s.db.ID())
	} else if err != nil {
		s.log.Warn("cannot use the object store for now", "error", err)
	}
	return nil
}

// markBucket also shows that the settings are right, before anything depends on them.
func (s *Server) markBucket(ctx context.Context) error {
	draft := s.archiver.Draft
	defer os.Remove(draft)
	err := os.WriteFile(draft, nil, 0o600)
	if err == nil {
		err = s.bucketFolder().Put(ctx, "mark", draft)
	}
	if err != nil {
		return fmt.Errorf("storage: cannot write to %s: %w", s.settings.Load().Storage.Location, err)
	}
	return nil
}

// recordedBucket returns the URL of the first bucket with which a server has led, or nothing.
func (s *Server) recordedBucket(ctx context.Context) (string, error) {
	url, err := s.db.Secret(ctx, storageRecord, func() ([]byte, error) { return nil, store.ErrNotFound })
	if errors.Is(err, store.ErrNotFound) {
		return "", nil
	}
	return string(url), err
}

// recordBucket is for a server that has just begun to lead. It asks only the database, so that an object
// store which is down holds up no failover.
func (s *Server) recordBucket(ctx context.Context) error {
	if s.bucket == nil {
		return s.checkNoBucket(ctx) // another server may have led with one while this one stood by
	}
	_, err := s.db.Secret(ctx, storageRecord, func() ([]byte, error) { return []byte(s.settings.Load().Storage.String()), nil })
	return err
}

// checkNoBucket returns an error if the cluster has moved to a bucket, unless the operator has given that up.
func (s *Server) checkNoBucket(ctx context.Context) error {
	recorded, err := s.recordedBucket(ctx)
	if err != nil || recorded == "" {
		return err
	}
	waiver := filepath.Join(string(s.home), "without-storage")
	if _, err := os.Stat(waiver); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return fmt.Errorf("this cluster keeps its snapshots, files and logs in %s, but storage is not set: set it in the server file. "+
		"To go on without them, make the empty file %s", recorded, waiver)
}
