-- Each witness's latest word on how an attempt ended. `body` is the whole record as JSON.
CREATE TABLE IF NOT EXISTS job_endings (
    job_id String,
    id String CODEC(ZSTD),
    revision UInt64,
    other_ids Array(String),
    time DateTime64(6, 'UTC'),
    body String CODEC(ZSTD),
    stored_at DateTime('UTC') DEFAULT now(),
    INDEX by_stored_at stored_at TYPE minmax
)
ENGINE = ReplacingMergeTree(revision)
ORDER BY (job_id, id)
SETTINGS index_granularity = 1024, fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- The verdict on each attempt of each job, in brief. It follows from history. `time` is the attempt's end, or its
-- start while it runs, so a verdict can move, and then a row with `is_removed` hides it at its old place.
-- `faults_from` and `faults_until` span the attempt's faults, and `touches_from` and `touches_until` its cause too.
CREATE TABLE IF NOT EXISTS attempts (
    is_running UInt8,
    time DateTime64(6, 'UTC') CODEC(Delta, LZ4),
    id UInt64,
    version UInt64 CODEC(ZSTD),
    is_removed UInt8,
    job_id String,
    other_ids Array(String),
    cluster LowCardinality(String),
    attempt Nullable(UInt32),
    user LowCardinality(String),
    name String,
    workload String,
    outcome LowCardinality(String),
    blame LowCardinality(String),
    has_failed Bool,
    settled Bool,
    kind LowCardinality(String),
    manner String,
    nodes Array(LowCardinality(String)),
    suspect_nodes Array(LowCardinality(String)),
    gpu_hours_lost Nullable(Float64),
    libraries Map(LowCardinality(String), String),
    faults_from Nullable(DateTime64(6, 'UTC')),
    faults_until Nullable(DateTime64(6, 'UTC')),
    touches_from DateTime64(6, 'UTC'),
    touches_until DateTime64(6, 'UTC'),
    digest UInt64,
    body String CODEC(ZSTD),
    stored_at DateTime('UTC') DEFAULT now(),
    INDEX by_job job_id TYPE bloom_filter(0.001) GRANULARITY 4,
    INDEX by_touch touches_until TYPE minmax
)
ENGINE = ReplacingMergeTree(version, is_removed)
ORDER BY (is_running, time, id)
SETTINGS index_granularity = 1024, min_compress_block_size = 8192,
    fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Each incident. It follows from history, and one that turns out to be part of another is hidden by `is_removed`.
CREATE TABLE IF NOT EXISTS incidents (
    time DateTime64(6, 'UTC') CODEC(Delta, LZ4),
    id String CODEC(ZSTD),
    version UInt64 CODEC(ZSTD),
    is_removed UInt8,
    last_time DateTime64(6, 'UTC') CODEC(Delta, LZ4),
    fault_id String CODEC(ZSTD),
    kind LowCardinality(String),
    blame LowCardinality(String),
    node LowCardinality(String),
    gpu_model LowCardinality(String),
    driver_version LowCardinality(String),
    is_interruption Bool,
    counts_against_node Bool,
    digest UInt64,
    body String CODEC(ZSTD),
    stored_at DateTime('UTC') DEFAULT now(),
    INDEX by_last_time last_time TYPE minmax
)
ENGINE = ReplacingMergeTree(version, is_removed)
ORDER BY (time, id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- One row: `attempts` and `incidents` reflect all that was stored before `time`, and these convictions.
CREATE TABLE IF NOT EXISTS judged_until (
    one UInt8,
    time DateTime('UTC'),
    convictions String
)
ENGINE = ReplacingMergeTree(time)
ORDER BY one;

CREATE VIEW IF NOT EXISTS v1_attempts AS
SELECT
    job_id, cluster AS job_cluster, attempt AS job_attempt, user AS job_user, name AS job_name, workload AS job_workload,
    parseDateTime64BestEffortOrNull(JSONExtractString(body, 'started'), 6, 'UTC') AS started,
    if(is_running, NULL, time) AS ended,
    outcome, blame, settled, kind, nodes, suspect_nodes, gpu_hours_lost, JSONExtractString(body, 'summary') AS summary
FROM attempts FINAL;

CREATE VIEW IF NOT EXISTS v1_incidents AS
SELECT
    id, time, last_time, fault_id, kind, blame, node, gpu_model, driver_version, is_interruption, counts_against_node,
    JSONExtract(body, 'fault_ids', 'Array(String)') AS fault_ids,
    arrayMap(victim -> JSONExtractString(victim, 'job', 'id'), JSONExtractArrayRaw(body, 'victims')) AS job_ids
FROM incidents FINAL;
