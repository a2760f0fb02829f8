-- The part that a fault is about, if that is no GPU.
ALTER TABLE faults ADD COLUMN IF NOT EXISTS component LowCardinality(String) AFTER rule;

CREATE OR REPLACE VIEW v1_faults AS
SELECT
    id, revision, time, last_time, time_estimated, count, kind, vendor, code, xid, severity, blame, action, summary,
    advice, fingerprint, source, path, line, node, pci, gpu_uuid, gpu_model, reporter, driver_version, pid, rank,
    job_id, job_cluster, job_attempt, job_user, job_name, job_workload, details, frames, excerpt, component
FROM faults FINAL;
