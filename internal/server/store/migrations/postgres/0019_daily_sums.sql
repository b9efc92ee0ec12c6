-- +goose Up

-- What it takes to add an expired job's attempts to the daily sums, once its own row is gone.
ALTER TABLE expired_jobs ADD COLUMN owner TEXT NOT NULL DEFAULT '';
ALTER TABLE expired_jobs ADD COLUMN queue TEXT NOT NULL DEFAULT '';
ALTER TABLE expired_jobs ADD COLUMN first_attempt BIGINT NOT NULL DEFAULT 0;

-- What the jobs that have been removed were given on each day of UTC, between begins and ends.
CREATE TABLE daily_sums (
    day BIGINT NOT NULL,
    owner TEXT NOT NULL,
    queue TEXT NOT NULL,
    begins BIGINT NOT NULL,
    ends BIGINT NOT NULL,
    jobs BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    gpu_hours DOUBLE PRECISION NOT NULL,
    busy_gpu_hours DOUBLE PRECISION NOT NULL,
    idle_gpu_hours DOUBLE PRECISION NOT NULL,
    cpu_hours DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (day, owner, queue)
);
