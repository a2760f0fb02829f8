//! Parts of tables that ClickHouse can no longer read. Replicated tables are left out, as they mend themselves.

use clickhouse::sql::Identifier;

use super::{Result, Store};

const TABLES: &str = "SELECT name FROM system.tables WHERE database = currentDatabase()
    AND engine LIKE '%MergeTree' AND engine NOT LIKE 'Replicated%' AND engine NOT LIKE 'Shared%'";

/// What reading a damaged file ends in, whether a query or a merge reads it.
const DAMAGE_ERRORS: [&str; 10] = [
    "ATTEMPT_TO_READ_AFTER_EOF",
    "BAD_SIZE_OF_FILE_IN_DATA_PART",
    "CANNOT_DECOMPRESS",
    "CANNOT_READ_ALL_DATA",
    "CANNOT_READ_FROM_FILE_DESCRIPTOR",
    "CHECKSUM_DOESNT_MATCH",
    "CORRUPTED_DATA",
    "FILE_DOESNT_EXIST",
    "TOO_LARGE_SIZE_COMPRESSED",
    "UNKNOWN_CODEC",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DamagedPart {
    pub table: String,
    pub name: String,
    /// Its folder, once it is out of use.
    pub set_aside_at: Option<String>,
}

impl DamagedPart {
    /// Whether the alert rules read its table.
    pub fn is_history(&self) -> bool {
        ["faults", "node_history"].contains(&self.table.trim_end_matches("_local"))
    }
}

impl Store {
    /// A count that changes when ClickHouse may have met a damaged part.
    pub async fn damage_errors(&self) -> Result<u64> {
        let sql = "SELECT sum(value) FROM system.errors WHERE name IN ?";
        Ok(self.client().query(sql).bind(DAMAGE_ERRORS.as_slice()).fetch_one().await?)
    }

    /// Reads every table of up to this size against its checksums.
    pub async fn check_tables(&self, most_bytes: u64) -> Result<Vec<DamagedPart>> {
        let client = self.client().with_setting("max_execution_time", "0").with_setting("max_threads", "1");
        let client = client.with_setting("check_query_single_value_result", "0");
        let sql = format!("{TABLES} AND total_bytes BETWEEN 1 AND {most_bytes} ORDER BY name");
        let mut damaged = Vec::new();
        for table in client.query(&sql).fetch_all::<String>().await? {
            let parts: Vec<(String, u8, String)> =
                client.query("CHECK TABLE ?").bind(Identifier(&table)).fetch_all().await?;
            let failed = parts.into_iter().filter(|(_, has_passed, _)| *has_passed == 0);
            damaged.extend(failed.map(|(name, ..)| DamagedPart { table: table.clone(), name, set_aside_at: None }));
        }
        Ok(damaged)
    }

    /// Its files are kept.
    pub async fn set_aside(&self, part: &DamagedPart) -> Result<()> {
        let query = self.client().query("ALTER TABLE ? DETACH PART ?");
        Ok(query.bind(Identifier(&part.table)).bind(&part.name).execute().await?)
    }

    /// Those detached as above, and those that ClickHouse found broken when it started, of which it says nothing.
    pub async fn parts_set_aside(&self) -> Result<Vec<DamagedPart>> {
        let sql = format!(
            "SELECT table, name, path FROM system.detached_parts WHERE database = currentDatabase()
            AND table IN ({TABLES}) AND (reason = '' OR reason LIKE 'broken%') ORDER BY table, name"
        );
        let rows: Vec<(String, String, String)> = self.client().query(&sql).fetch_all().await?;
        Ok(rows.into_iter().map(|(table, name, path)| DamagedPart { table, name, set_aside_at: Some(path) }).collect())
    }
}
