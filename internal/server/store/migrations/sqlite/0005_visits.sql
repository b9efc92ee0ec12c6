-- +goose Up

-- Links to the dashboard, and browsers' sessions.
CREATE TABLE visits (
    hash      TEXT PRIMARY KEY,
    signed_in INTEGER NOT NULL,
    user_name TEXT NOT NULL,
    token     TEXT NOT NULL, -- empty for the Unix user with uid and gid
    uid       INTEGER NOT NULL,
    gid       INTEGER NOT NULL,
    created   INTEGER,
    expires   INTEGER
) STRICT;
