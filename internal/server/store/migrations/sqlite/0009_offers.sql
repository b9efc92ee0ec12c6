-- +goose Up

ALTER TABLE nodes ADD COLUMN max_attempts INTEGER NOT NULL DEFAULT 0;
-- Its worker speaks the protocol before the server's, as all do that joined before this migration.
ALTER TABLE nodes ADD COLUMN outdated INTEGER NOT NULL DEFAULT 1;
ALTER TABLE nodes ADD COLUMN upgraded_after INTEGER NOT NULL DEFAULT 0;
