-- +goose NO TRANSACTION
-- +goose Up

-- Free pages, and the unused parts of others, still hold the environments that specs had.
VACUUM;
