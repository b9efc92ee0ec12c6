-- +goose Up

-- The file of each job's snapshot, which stays while a row names it.
CREATE TABLE archives (
    job  INTEGER PRIMARY KEY,
    name TEXT NOT NULL
) STRICT;

CREATE INDEX archives_by_name ON archives (name);
