-- +goose Up

ALTER TABLE store ADD COLUMN last_booking BIGINT NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN rebalanced BOOLEAN NOT NULL DEFAULT FALSE;

CREATE TABLE accounts (
    partition_name TEXT NOT NULL,
    queue TEXT NOT NULL,
    owner TEXT NOT NULL,
    hours DOUBLE PRECISION NOT NULL,
    held BIGINT NOT NULL,
    reckoned BIGINT NOT NULL,
    PRIMARY KEY (partition_name, queue, owner)
);

CREATE TABLE bookings (
    id BIGINT PRIMARY KEY,
    begins BIGINT NOT NULL,
    ends BIGINT NOT NULL,
    users TEXT NOT NULL,
    user_groups TEXT NOT NULL,
    maintenance BOOLEAN NOT NULL DEFAULT FALSE,
    partition_name TEXT NOT NULL,
    gpus BIGINT NOT NULL,
    nodes TEXT NOT NULL,
    gpu_models TEXT NOT NULL,
    queue TEXT NOT NULL,
    maker TEXT NOT NULL,
    note TEXT NOT NULL,
    rooms TEXT NOT NULL,
    closed BOOLEAN NOT NULL DEFAULT FALSE
);
