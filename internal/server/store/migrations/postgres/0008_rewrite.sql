-- +goose NO TRANSACTION
-- +goose Up

-- Dead rows still hold the environments that specs had.
VACUUM FULL specs;
