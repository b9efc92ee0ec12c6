-- +goose Up

-- Links to the dashboard, and browsers' sessions.
CREATE TABLE visits (
    hash      TEXT PRIMARY KEY,
    signed_in BOOLEAN NOT NULL,
    user_name TEXT NOT NULL,
    token     TEXT NOT NULL, -- empty for the Unix user with uid and gid
    uid       BIGINT NOT NULL,
    gid       BIGINT NOT NULL,
    created   BIGINT,
    expires   BIGINT
);
