-- +goose Up

-- What it takes to add an expired job's attempts to the daily sums, once its own row is gone.
ALTER TABLE expired_jobs ADD COLUMN owner TEXT NOT NULL DEFAULT '';
ALTER TABLE expired_jobs ADD COLUMN queue TEXT NOT NULL DEFAULT '';
ALTER TABLE expired_jobs ADD COLUMN first_attempt INTEGER NOT NULL DEFAULT 0;

-- What the jobs that have been removed were given on each day of UTC, between begins and ends.
CREATE TABLE daily_sums (
    day INTEGER NOT NULL,
    owner TEXT NOT NULL,
    queue TEXT NOT NULL,
    begins INTEGER NOT NULL,
    ends INTEGER NOT NULL,
    jobs INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    gpu_hours REAL NOT NULL,
    busy_gpu_hours REAL NOT NULL,
    idle_gpu_hours REAL NOT NULL,
    cpu_hours REAL NOT NULL,
    PRIMARY KEY (day, owner, queue)
) STRICT, WITHOUT ROWID;
