-- +goose Up

-- The latest end of any job that ran and has been removed.
ALTER TABLE store ADD COLUMN removed_until INTEGER NOT NULL DEFAULT 0;
