-- +goose Up

-- The schema for SQLite explains the columns.

CREATE TABLE store (
    id           TEXT NOT NULL,
    last_job     BIGINT NOT NULL DEFAULT 0,
    last_attempt BIGINT NOT NULL DEFAULT 0,
    epoch        BIGINT NOT NULL DEFAULT 0,
    CONSTRAINT epoch_is_current CHECK (epoch >= 0)
);

INSERT INTO store (id) VALUES (gen_random_uuid()::text);

CREATE TABLE jobs (
    id              BIGINT PRIMARY KEY,
    name            TEXT NOT NULL,
    owner           TEXT NOT NULL,
    owner_groups    TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    submitted       BIGINT,
    queue           TEXT NOT NULL,
    priority        BIGINT NOT NULL,
    time_limit      BIGINT,
    paused          BOOLEAN NOT NULL,
    awaits          TEXT NOT NULL,
    state           TEXT NOT NULL,
    verdict         TEXT NOT NULL,
    note            TEXT NOT NULL,
    exit_code       BIGINT NOT NULL,
    started         BIGINT,
    ended           BIGINT
);

CREATE INDEX jobs_live ON jobs (id) WHERE state IN ('waiting', 'running');
CREATE INDEX jobs_by_owner ON jobs (owner, id);
CREATE INDEX jobs_by_end ON jobs (ended) WHERE ended IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_key ON jobs (owner, idempotency_key) WHERE idempotency_key <> '';

CREATE TABLE expired_jobs (
    job BIGINT PRIMARY KEY
);

CREATE TABLE specs (
    job      BIGINT PRIMARY KEY,
    checksum BIGINT NOT NULL,
    spec     BYTEA NOT NULL
);

CREATE TABLE stages (
    job             BIGINT NOT NULL,
    stage           BIGINT NOT NULL,
    name            TEXT NOT NULL,
    state           TEXT NOT NULL,
    verdict         TEXT NOT NULL,
    note            TEXT NOT NULL,
    exit_code       BIGINT NOT NULL,
    waiting         BIGINT NOT NULL,
    running         BIGINT NOT NULL,
    succeeded       BIGINT NOT NULL,
    failed          BIGINT NOT NULL,
    cancelled       BIGINT NOT NULL,
    next_ordinal    BIGINT NOT NULL,
    since           BIGINT,
    gang_failures   BIGINT NOT NULL,
    gang_restarting BOOLEAN NOT NULL,
    gang_port       BIGINT NOT NULL,
    PRIMARY KEY (job, stage)
);

CREATE TABLE tasks (
    job                   BIGINT NOT NULL,
    stage                 BIGINT NOT NULL,
    ordinal               BIGINT NOT NULL,
    state                 TEXT NOT NULL,
    attempts              BIGINT NOT NULL,
    failures              BIGINT NOT NULL,
    not_before            BIGINT,
    node                  TEXT NOT NULL,
    devices               TEXT NOT NULL,
    barrier_waiting       BIGINT NOT NULL,
    barrier_waiting_value BYTEA NOT NULL,
    barrier_passed        BIGINT NOT NULL,
    barrier_passed_value  BYTEA NOT NULL,
    PRIMARY KEY (job, stage, ordinal)
);

CREATE TABLE attempts (
    job        BIGINT NOT NULL,
    id         BIGINT NOT NULL,
    stage      BIGINT NOT NULL,
    ordinal    BIGINT NOT NULL,
    task_index BIGINT NOT NULL,
    number     BIGINT NOT NULL,
    node       TEXT NOT NULL,
    devices    TEXT NOT NULL,
    started    BIGINT,
    outcome    TEXT NOT NULL,
    verdict    TEXT NOT NULL,
    printed    BIGINT NOT NULL,
    grace      BIGINT NOT NULL,
    exit_code  BIGINT,
    note       TEXT NOT NULL,
    ended      BIGINT,
    PRIMARY KEY (job, id)
);

CREATE INDEX attempts_running ON attempts (job, id) WHERE outcome = 'running';

CREATE TABLE nodes (
    name           TEXT PRIMARY KEY,
    seq            BIGINT NOT NULL,
    host           TEXT NOT NULL,
    partition_name TEXT NOT NULL,
    labels         TEXT NOT NULL,
    cpus           BIGINT NOT NULL,
    memory_mib     BIGINT NOT NULL,
    devices        TEXT NOT NULL,
    ledger         TEXT NOT NULL,
    lease          BIGINT NOT NULL,
    down           BOOLEAN NOT NULL,
    users          TEXT NOT NULL,
    drained        BOOLEAN NOT NULL,
    aside_until    BIGINT,
    note           TEXT NOT NULL
);

CREATE TABLE holds (
    id     BIGINT PRIMARY KEY,
    job    BIGINT NOT NULL,
    stage  BIGINT NOT NULL,
    member BIGINT NOT NULL,
    claim  BOOLEAN NOT NULL,
    seats  TEXT NOT NULL,
    since  BIGINT
);

CREATE TABLE tokens (
    id        TEXT PRIMARY KEY,
    hash      BYTEA NOT NULL,
    kind      TEXT NOT NULL,
    user_name TEXT NOT NULL,
    admin     BOOLEAN NOT NULL,
    note      TEXT NOT NULL,
    created   BIGINT,
    expires   BIGINT,
    revoked   BIGINT
);

CREATE TABLE node_credentials (
    node       TEXT PRIMARY KEY,
    credential TEXT NOT NULL
);

CREATE TABLE secrets (
    name  TEXT PRIMARY KEY,
    value BYTEA NOT NULL
);
