-- +goose Up

-- JSON: [{a, b, quality}]
ALTER TABLE nodes ADD COLUMN links TEXT NOT NULL DEFAULT '[]';
-- JSON: [{device: {name, address, amount, uuid}, note}]
ALTER TABLE nodes ADD COLUMN drained_devices TEXT NOT NULL DEFAULT '[]';
-- For a borrowed worker, its pool and the end of its allocation.
ALTER TABLE nodes ADD COLUMN pool TEXT NOT NULL DEFAULT '';
ALTER TABLE nodes ADD COLUMN ends INTEGER;

-- JSON, or NULL if nothing was measured.
ALTER TABLE attempts ADD COLUMN measured_use TEXT;
