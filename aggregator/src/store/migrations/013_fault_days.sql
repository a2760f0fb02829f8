-- Each day's faults, rolled up from `faults FINAL`. A row reflects all that was stored before `made_at`, and holds until
-- `expires_at`, when the first of its faults leaves retention.
CREATE TABLE IF NOT EXISTS fault_days (
    day DateTime('UTC'),
    made_at DateTime('UTC'),
    expires_at DateTime('UTC'),
    counts Array(Tuple(hour DateTime('UTC'), kind String, faults UInt64))
)
ENGINE = ReplacingMergeTree(made_at)
ORDER BY day
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- The same by group. A row that is older than its day's is of a group that the day no longer has.
CREATE TABLE IF NOT EXISTS fault_day_groups (
    group_key String,
    day DateTime('UTC'),
    made_at DateTime('UTC'),
    latest_id String,
    latest_time DateTime64(6, 'UTC'),
    first_seen DateTime64(6, 'UTC'),
    last_seen DateTime64(6, 'UTC'),
    faults UInt64,
    driver_versions Array(String),
    node_hashes Array(UInt64)
)
ENGINE = ReplacingMergeTree(made_at)
ORDER BY (group_key, day)
SETTINGS index_granularity = 64, min_compress_block_size = 8192,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;
