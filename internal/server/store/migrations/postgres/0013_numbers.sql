-- +goose Up

ALTER TABLE attempts ADD COLUMN last_values BYTEA; -- allot.wire.LastValues; NULL if it has reported nothing

CREATE TABLE series (
    job     BIGINT NOT NULL,
    stage   BIGINT NOT NULL,
    ordinal BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    history BYTEA NOT NULL, -- allot.wire.History
    PRIMARY KEY (job, stage, ordinal, attempt)
);
