-- +goose Up

-- Times are nanoseconds since 1970 in UTC, and NULL if they have not come.
-- Durations are nanoseconds. CPUs and devices count in billionths.
-- In text, U+10FF00 + b stands for a byte b that is NUL or not UTF-8.

-- One row.
CREATE TABLE store (
    id           TEXT NOT NULL,
    last_job     INTEGER NOT NULL DEFAULT 0, -- the highest ever given out
    last_attempt INTEGER NOT NULL DEFAULT 0,
    is_backup    INTEGER NOT NULL DEFAULT 0, -- no server has run on this copy yet
    epoch        INTEGER NOT NULL DEFAULT 0, -- rises each time that a server begins to lead
    CONSTRAINT epoch_is_current CHECK (epoch >= 0) -- a write of another epoch tries to set -1
) STRICT;

CREATE TABLE jobs (
    id              INTEGER PRIMARY KEY,
    name            TEXT NOT NULL,
    owner           TEXT NOT NULL,
    owner_groups    TEXT NOT NULL, -- JSON: [name]
    idempotency_key TEXT NOT NULL, -- empty for none
    submitted       INTEGER,
    queue           TEXT NOT NULL,
    priority        INTEGER NOT NULL,
    time_limit      INTEGER,       -- if set, replaces that of every stage
    paused          INTEGER NOT NULL,
    awaits          TEXT NOT NULL, -- JSON: [job id]
    state           TEXT NOT NULL,
    verdict         TEXT NOT NULL, -- the state that it will end in, if it was cut short
    note            TEXT NOT NULL,
    exit_code       INTEGER NOT NULL,
    started         INTEGER,
    ended           INTEGER
) STRICT;

CREATE INDEX jobs_live ON jobs (id) WHERE state IN ('waiting', 'running');
CREATE INDEX jobs_by_owner ON jobs (owner, id);
CREATE INDEX jobs_by_end ON jobs (ended) WHERE ended IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_key ON jobs (owner, idempotency_key) WHERE idempotency_key <> '';

-- Jobs past the retention, whose rows in other tables are still to be deleted.
CREATE TABLE expired_jobs (
    job INTEGER PRIMARY KEY
) STRICT;

-- Written once, and apart from jobs, since a spec can be megabytes.
CREATE TABLE specs (
    job      INTEGER PRIMARY KEY,
    checksum INTEGER NOT NULL, -- CRC-32 of spec, within which SQLite sees no damage
    spec     BLOB NOT NULL     -- allot.v1.JobSpec
) STRICT;

CREATE TABLE stages (
    job             INTEGER NOT NULL,
    stage           INTEGER NOT NULL, -- its position in the spec
    name            TEXT NOT NULL,
    state           TEXT NOT NULL,
    verdict         TEXT NOT NULL,
    note            TEXT NOT NULL,
    exit_code       INTEGER NOT NULL,
    waiting         INTEGER NOT NULL,
    running         INTEGER NOT NULL,
    succeeded       INTEGER NOT NULL,
    failed          INTEGER NOT NULL,
    cancelled       INTEGER NOT NULL,
    next_ordinal    INTEGER NOT NULL, -- no task from here on has started
    since           INTEGER,
    gang_failures   INTEGER NOT NULL,
    gang_restarting INTEGER NOT NULL,
    gang_port       INTEGER NOT NULL,
    PRIMARY KEY (job, stage)
) STRICT, WITHOUT ROWID;

-- Only a gang's members, and tasks that failed, were cancelled or must run again.
CREATE TABLE tasks (
    job                   INTEGER NOT NULL,
    stage                 INTEGER NOT NULL,
    ordinal               INTEGER NOT NULL,
    state                 TEXT NOT NULL,
    attempts              INTEGER NOT NULL,
    failures              INTEGER NOT NULL,
    not_before            INTEGER,
    node                  TEXT NOT NULL,
    devices               TEXT NOT NULL, -- JSON: [{name, address, amount}]
    barrier_waiting       INTEGER NOT NULL,
    barrier_waiting_value BLOB NOT NULL,
    barrier_passed        INTEGER NOT NULL,
    barrier_passed_value  BLOB NOT NULL,
    PRIMARY KEY (job, stage, ordinal)
) STRICT, WITHOUT ROWID;

-- An id is unique among all jobs, but every reader goes by job.
CREATE TABLE attempts (
    job        INTEGER NOT NULL,
    id         INTEGER NOT NULL,
    stage      INTEGER NOT NULL,
    ordinal    INTEGER NOT NULL,
    task_index INTEGER NOT NULL, -- the task's number for users
    number     INTEGER NOT NULL,
    node       TEXT NOT NULL,
    devices    TEXT NOT NULL,    -- JSON: [{name, address, amount}]
    started    INTEGER,
    outcome    TEXT NOT NULL,
    verdict    TEXT NOT NULL,    -- the outcome that it will end with, if it was told to stop
    printed    INTEGER NOT NULL, -- the bytes of output that it ended with
    grace      INTEGER NOT NULL,
    exit_code  INTEGER,
    note       TEXT NOT NULL,
    ended      INTEGER,
    PRIMARY KEY (job, id)
) STRICT, WITHOUT ROWID;

CREATE INDEX attempts_running ON attempts (job, id) WHERE outcome = 'running';

CREATE TABLE nodes (
    name           TEXT PRIMARY KEY,
    seq            INTEGER NOT NULL, -- its place in the order of joining
    host           TEXT NOT NULL,
    partition_name TEXT NOT NULL,
    labels         TEXT NOT NULL,    -- JSON: {name: value}
    cpus           INTEGER NOT NULL,
    memory_mib     INTEGER NOT NULL,
    devices        TEXT NOT NULL,    -- JSON: [{name, address, model, memory_mib}]
    ledger         TEXT NOT NULL,
    lease          INTEGER NOT NULL, -- what its worker was last told
    down           INTEGER NOT NULL,
    users          TEXT NOT NULL,    -- JSON: [name]; empty if it runs anyone's tasks
    drained        INTEGER NOT NULL,
    aside_until    INTEGER,
    note           TEXT NOT NULL
) STRICT;

CREATE TABLE holds (
    id     INTEGER PRIMARY KEY,
    job    INTEGER NOT NULL,
    stage  INTEGER NOT NULL,
    member INTEGER NOT NULL, -- the rank that waits to be replaced alone, or -1
    claim  INTEGER NOT NULL, -- its room is being cleared by eviction
    seats  TEXT NOT NULL,    -- JSON: [{node, devices}]
    since  INTEGER
) STRICT;

CREATE TABLE tokens (
    id        TEXT PRIMARY KEY,
    hash      BLOB NOT NULL,
    kind      TEXT NOT NULL,
    user_name TEXT NOT NULL,
    admin     INTEGER NOT NULL,
    note      TEXT NOT NULL,
    created   INTEGER,
    expires   INTEGER,
    revoked   INTEGER
) STRICT;

-- The credential that first joined under each name.
CREATE TABLE node_credentials (
    node       TEXT PRIMARY KEY,
    credential TEXT NOT NULL
) STRICT;

-- Written once. Standbys of a later release read this table and store.id before any migration.
CREATE TABLE secrets (
    name  TEXT PRIMARY KEY,
    value BLOB NOT NULL
) STRICT;
