-- +goose Up

-- What became of the files of each attempt that had any to keep.
CREATE TABLE file_sets (
    job        BIGINT NOT NULL,
    attempt    BIGINT NOT NULL,
    stage      BIGINT NOT NULL,
    ordinal    BIGINT NOT NULL,
    task_index BIGINT NOT NULL,
    number     BIGINT NOT NULL,
    node       TEXT NOT NULL,
    state      TEXT NOT NULL, -- offered, current, stale or gone
    files      BIGINT NOT NULL,
    bytes      BIGINT NOT NULL,
    left_dir   TEXT NOT NULL, -- where files stay on the node; empty if none do
    note       TEXT NOT NULL,
    removed    BOOLEAN NOT NULL, -- by its owner, or with its job
    PRIMARY KEY (job, attempt)
);

CREATE INDEX file_sets_by_task ON file_sets (job, stage, ordinal, attempt);
CREATE INDEX file_sets_stale ON file_sets (job, attempt) WHERE state = 'stale';

CREATE TABLE files (
    job      BIGINT NOT NULL,
    attempt  BIGINT NOT NULL,
    position BIGINT NOT NULL, -- in the order of the set's paths
    path     TEXT NOT NULL,
    size     BIGINT NOT NULL,
    digest   TEXT NOT NULL,
    mode     BIGINT NOT NULL,
    modified BIGINT,
    link     TEXT NOT NULL,
    deleted  BOOLEAN NOT NULL, -- the snapshot has the path, and the task does not
    owner    TEXT NOT NULL,
    content  TEXT NOT NULL, -- the name of its blob, which stays while a row has it; empty for none
    PRIMARY KEY (job, attempt, position)
);

CREATE INDEX files_by_content ON files (content, job, attempt);
