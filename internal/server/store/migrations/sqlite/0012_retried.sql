-- +goose Up

ALTER TABLE jobs ADD COLUMN retried INTEGER;
