-- +goose Up

-- The messages that users are owed. A row is written in the commit that starts or ends its job, and stays
-- until the message has been sent.
CREATE TABLE notices (
    owner   TEXT NOT NULL,
    channel TEXT NOT NULL,
    at      BIGINT  NOT NULL,
    job     BIGINT  NOT NULL,
    state   TEXT NOT NULL, -- running, for a start
    content BYTEA NOT NULL, -- JSON
    PRIMARY KEY (owner, channel, at, job, state)
);
