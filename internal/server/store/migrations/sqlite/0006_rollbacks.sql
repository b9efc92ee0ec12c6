-- +goose Up

-- These two tell a database that has lost its write-ahead log from an older copy of it.
ALTER TABLE store ADD COLUMN commits INTEGER NOT NULL DEFAULT 0;
ALTER TABLE store ADD COLUMN in_use INTEGER NOT NULL DEFAULT 0; -- a server has opened it, and not closed it
-- For PostgreSQL: which copy of the database was last led.
ALTER TABLE store ADD COLUMN origin TEXT NOT NULL DEFAULT '';

-- Names the term in which a job was submitted.
ALTER TABLE jobs ADD COLUMN term INTEGER NOT NULL DEFAULT 0;

-- Numbers that were passed over, since jobs that a rollback lost may have had them.
CREATE TABLE skipped_jobs (
    first_job INTEGER PRIMARY KEY,
    last_job  INTEGER NOT NULL
) STRICT;

-- Submitters' environments, apart from specs so that they can be erased.
CREATE TABLE environments (
    job      INTEGER PRIMARY KEY,
    expires  INTEGER,          -- set when the job ends; it counts only while the job stays ended
    checksum INTEGER NOT NULL, -- CRC-32 of environ
    -- When SQLite moves rows between pages it can leave copies that secure_delete does not
    -- clear. A page of padding pushes environ into overflow pages, which never move.
    padding  BLOB NOT NULL DEFAULT (zeroblob(4096)),
    environ  BLOB NOT NULL     -- allot.v1.JobSpec with only that field
) STRICT;

CREATE INDEX environments_by_expiry ON environments (expires) WHERE expires IS NOT NULL;

-- Migration 7 is splitEnvironments, in Go.
