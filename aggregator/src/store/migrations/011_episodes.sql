-- Every episode of an alert that has ended. The table `alerts` holds only each alert's latest.
CREATE TABLE IF NOT EXISTS alert_episodes (
    id String,
    name LowCardinality(String),
    status LowCardinality(String),
    severity LowCardinality(String),
    starts_at DateTime64(6, 'UTC'),
    ends_at Nullable(DateTime64(6, 'UTC')),
    labels Map(LowCardinality(String), String),
    summary String,
    body String CODEC(ZSTD),
    updated_at DateTime64(6, 'UTC')
)
ENGINE = ReplacingMergeTree(updated_at)
ORDER BY (id, starts_at)
TTL toDateTime(updated_at) + toIntervalDay(400)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- The digest in which an alert was announced, and so in which its end is owed.
ALTER TABLE deliveries ADD COLUMN IF NOT EXISTS digest String AFTER follows_another;
