-- +goose Up

-- The file of each job's snapshot, which stays while a row names it.
CREATE TABLE archives (
    job  BIGINT PRIMARY KEY,
    name TEXT NOT NULL
);

CREATE INDEX archives_by_name ON archives (name);
