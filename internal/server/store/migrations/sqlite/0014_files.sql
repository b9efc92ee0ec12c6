-- +goose Up

-- What became of the files of each attempt that had any to keep.
CREATE TABLE file_sets (
    job        INTEGER NOT NULL,
    attempt    INTEGER NOT NULL,
    stage      INTEGER NOT NULL,
    ordinal    INTEGER NOT NULL,
    task_index INTEGER NOT NULL,
    number     INTEGER NOT NULL,
    node       TEXT NOT NULL,
    state      TEXT NOT NULL, -- offered, current, stale or gone
    files      INTEGER NOT NULL,
    bytes      INTEGER NOT NULL,
    left_dir   TEXT NOT NULL, -- where files stay on the node; empty if none do
    note       TEXT NOT NULL,
    removed    INTEGER NOT NULL, -- by its owner, or with its job
    PRIMARY KEY (job, attempt)
) STRICT, WITHOUT ROWID;

CREATE INDEX file_sets_by_task ON file_sets (job, stage, ordinal, attempt);
CREATE INDEX file_sets_stale ON file_sets (job, attempt) WHERE state = 'stale';

CREATE TABLE files (
    job      INTEGER NOT NULL,
    attempt  INTEGER NOT NULL,
    position INTEGER NOT NULL, -- in the order of the set's paths
    path     TEXT NOT NULL,
    size     INTEGER NOT NULL,
    digest   TEXT NOT NULL,
    mode     INTEGER NOT NULL,
    modified INTEGER,
    link     TEXT NOT NULL,
    deleted  INTEGER NOT NULL, -- the snapshot has the path, and the task does not
    owner    TEXT NOT NULL,
    content  TEXT NOT NULL, -- the name of its blob, which stays while a row has it; empty for none
    PRIMARY KEY (job, attempt, position)
) STRICT, WITHOUT ROWID;

CREATE INDEX files_by_content ON files (content, job, attempt);
