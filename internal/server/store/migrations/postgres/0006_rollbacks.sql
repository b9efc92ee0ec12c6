-- +goose Up

ALTER TABLE store ADD COLUMN origin TEXT NOT NULL DEFAULT '';

ALTER TABLE jobs ADD COLUMN term BIGINT NOT NULL DEFAULT 0;

CREATE TABLE skipped_jobs (
    first_job BIGINT PRIMARY KEY,
    last_job  BIGINT NOT NULL
);

CREATE TABLE environments (
    job      BIGINT PRIMARY KEY,
    expires  BIGINT,
    checksum BIGINT NOT NULL,
    environ  BYTEA NOT NULL
);

CREATE INDEX environments_by_expiry ON environments (expires) WHERE expires IS NOT NULL;

-- Migration 7 is splitEnvironments, in Go.
