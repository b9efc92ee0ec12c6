-- +goose Up

ALTER TABLE store ADD COLUMN last_booking INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN rebalanced INTEGER NOT NULL DEFAULT 0;

CREATE TABLE accounts (
    partition_name TEXT NOT NULL,
    queue TEXT NOT NULL,
    owner TEXT NOT NULL,
    hours REAL NOT NULL,
    held INTEGER NOT NULL,
    reckoned INTEGER NOT NULL,
    PRIMARY KEY (partition_name, queue, owner)
);

CREATE TABLE bookings (
    id INTEGER PRIMARY KEY,
    begins INTEGER NOT NULL,
    ends INTEGER NOT NULL,
    users TEXT NOT NULL,
    user_groups TEXT NOT NULL,
    maintenance INTEGER NOT NULL DEFAULT 0,
    partition_name TEXT NOT NULL,
    gpus INTEGER NOT NULL,
    nodes TEXT NOT NULL,
    gpu_models TEXT NOT NULL,
    queue TEXT NOT NULL,
    maker TEXT NOT NULL,
    note TEXT NOT NULL,
    rooms TEXT NOT NULL,
    closed INTEGER NOT NULL DEFAULT 0
);
