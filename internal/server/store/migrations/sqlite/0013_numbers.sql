-- +goose Up

ALTER TABLE attempts ADD COLUMN last_values BLOB; -- allot.wire.LastValues; NULL if it has reported nothing

-- It has a rowid, since its rows are large.
CREATE TABLE series (
    job     INTEGER NOT NULL,
    stage   INTEGER NOT NULL,
    ordinal INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    history BLOB NOT NULL, -- allot.wire.History
    PRIMARY KEY (job, stage, ordinal, attempt)
) STRICT;
