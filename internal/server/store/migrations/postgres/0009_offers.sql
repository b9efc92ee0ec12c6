-- +goose Up

ALTER TABLE nodes ADD COLUMN max_attempts BIGINT NOT NULL DEFAULT 0;
-- Its worker speaks the protocol before the server's, as all do that joined before this migration.
ALTER TABLE nodes ADD COLUMN outdated BOOLEAN NOT NULL DEFAULT TRUE;
ALTER TABLE nodes ADD COLUMN upgraded_after BIGINT NOT NULL DEFAULT 0;
