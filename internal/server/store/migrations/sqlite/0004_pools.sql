-- +goose Up

-- A pool under one version of its settings, for as long as its engine may have anything of it.
CREATE TABLE pool_sources (
    pool           TEXT NOT NULL,
    generation     INTEGER NOT NULL,
    partition_name TEXT NOT NULL,
    engine         TEXT NOT NULL, -- JSON: {engine: settings}
    recipe         TEXT NOT NULL, -- a digest of its workers' size and flags
    used           INTEGER NOT NULL, -- it has ever had a loan
    memory         TEXT NOT NULL, -- the engine's own, such as Mesos's framework id
    PRIMARY KEY (pool, generation)
) STRICT;

-- A borrowed worker, from before its engine is asked until it is returned.
CREATE TABLE pool_loans (
    node       TEXT PRIMARY KEY,
    pool       TEXT NOT NULL,
    generation INTEGER NOT NULL,
    set_name   TEXT NOT NULL, -- shared by those that were borrowed together for a gang
    token_id   TEXT NOT NULL,
    token_hash BLOB NOT NULL,
    asked      INTEGER
) STRICT;
