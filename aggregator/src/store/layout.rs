//! Spreads the schema over a ClickHouse cluster.
//!
//! Migrations are written for one server. On a cluster each table becomes `NAME_local` on every server, under a
//! Distributed table `NAME`. Rows are sharded by the `id` in their key, or else by its first column, so that all the
//! revisions and repeats of one row meet on one shard, where FINAL can choose among them.

const CREATE_TABLE: &str = "CREATE TABLE IF NOT EXISTS ";
const CREATE_ROLLUP: &str = "CREATE MATERIALIZED VIEW IF NOT EXISTS ";
const NAMED_BY_NEXT_WORD: [&str; 6] = [
    CREATE_TABLE,
    CREATE_ROLLUP,
    "CREATE VIEW IF NOT EXISTS ",
    "CREATE OR REPLACE VIEW ",
    "CREATE DATABASE IF NOT EXISTS ",
    "ALTER TABLE ",
];
const REPLICA: &str = "'/clickhouse/tables/{shard}/{database}/{table}', '{replica}'";

/// The `[clickhouse.cluster]` table of the configuration.
#[derive(Debug, Clone, serde::Deserialize, serde::Serialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    /// As in the servers' `remote_servers`.
    pub name: String,
    /// Uses the Replicated engines, which need Keeper and the macros `shard` and `replica`.
    #[serde(default)]
    pub replicated: bool,
    /// Every server's HTTP address, for a cluster with no Keeper to carry `ON CLUSTER`.
    #[serde(default)]
    pub servers: Vec<String>,
}

/// Whether a name can stand in DDL as it is.
pub fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

/// A DDL statement's verb, the name of what it is about, and the rest.
pub(super) fn subject(statement: &str) -> Option<(&str, &str, &str)> {
    let (verb, rest) = NAMED_BY_NEXT_WORD.iter().find_map(|verb| Some((*verb, statement.strip_prefix(verb)?)))?;
    let (name, rest) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
    Some((verb, name, rest))
}

impl Cluster {
    fn everywhere(&self) -> String {
        if self.servers.is_empty() { format!(" ON CLUSTER '{}'", self.name) } else { String::new() }
    }

    /// A definition as ClickHouse prints it, made fit to run on every server whether or not it has the table.
    pub(super) fn repeatable(&self, name: &str, definition: &str) -> Option<String> {
        let (start, rest) = definition.split_once(&format!(".{name} "))?;
        let (verb, database) = start.rsplit_once(' ')?;
        Some(format!("{verb} IF NOT EXISTS {database}.{name}{} {rest}", self.everywhere()))
    }

    /// The statements that do on the cluster what `statement` does on one server.
    pub(super) fn statements(&self, database: &str, statement: &str) -> Vec<String> {
        let Some((verb, name, rest)) = subject(statement) else { return vec![statement.to_owned()] };
        let everywhere = self.everywhere();
        match verb {
            CREATE_TABLE => {
                let key = if rest.contains(", id)") { "id" } else { word_after(rest, "ORDER BY") };
                let shards = format!(
                    "Distributed('{}', '{database}', '{name}_local', cityHash64(CAST({key}, 'String')))",
                    self.name
                );
                vec![
                    format!("{verb}{name}_local{everywhere}{}", self.with_engine(rest)),
                    format!("{verb}{name}{everywhere} AS {name}_local ENGINE = {shards}"),
                ]
            }
            CREATE_ROLLUP => {
                let localised = ["TO", "FROM"].iter().fold(rest.to_owned(), |sql, keyword| {
                    let table = format!("{keyword} {}", word_after(rest, keyword));
                    sql.replacen(&table, &format!("{table}_local"), 1)
                });
                vec![format!("{verb}{name}{everywhere}{localised}")]
            }
            _ if rest.starts_with(" ADD COLUMN ") => {
                vec![format!("{verb}{name}_local{everywhere}{rest}"), format!("{verb}{name}{everywhere}{rest}")]
            }
            _ => vec![format!("{verb}{name}{everywhere}{rest}")],
        }
    }

    fn with_engine(&self, definition: &str) -> String {
        let engine = word_after(definition, "ENGINE =");
        match definition.split_once(&format!("ENGINE = {engine}")).filter(|_| self.replicated) {
            None => definition.to_owned(),
            Some((before, after)) => match after.strip_prefix('(') {
                Some(arguments) => format!("{before}ENGINE = Replicated{engine}({REPLICA}, {arguments}"),
                None => format!("{before}ENGINE = Replicated{engine}({REPLICA}){after}"),
            },
        }
    }
}

fn word_after<'a>(sql: &'a str, keyword: &str) -> &'a str {
    let rest = sql.split_once(&format!("{keyword} ")).map_or("", |(_, rest)| rest.trim_start_matches('('));
    rest.split(|character: char| !character.is_ascii_alphanumeric() && character != '_').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_printed_definition_can_be_run_everywhere() {
        let cluster = Cluster { name: "main".into(), replicated: true, servers: Vec::new() };
        assert_eq!(
            cluster.repeatable("v", "CREATE MATERIALIZED VIEW `a-b`.v TO `a-b`.t (x UInt8) AS SELECT 1").unwrap(),
            "CREATE MATERIALIZED VIEW IF NOT EXISTS `a-b`.v ON CLUSTER 'main' TO `a-b`.t (x UInt8) AS SELECT 1"
        );
    }

    #[test]
    fn a_replicated_table_keeps_its_version_column_and_is_sharded_by_its_key() {
        let cluster = Cluster { name: "main".into(), replicated: true, servers: Vec::new() };
        let table = "CREATE TABLE IF NOT EXISTS t (a String) ENGINE = ReplacingMergeTree(v) ORDER BY (a, b)";
        assert_eq!(
            cluster.statements("db", table),
            [
                "CREATE TABLE IF NOT EXISTS t_local ON CLUSTER 'main' (a String) ENGINE = ReplicatedReplacingMergeTree(\
                 '/clickhouse/tables/{shard}/{database}/{table}', '{replica}', v) ORDER BY (a, b)",
                "CREATE TABLE IF NOT EXISTS t ON CLUSTER 'main' AS t_local \
                 ENGINE = Distributed('main', 'db', 't_local', cityHash64(CAST(a, 'String')))",
            ]
        );
    }
}
