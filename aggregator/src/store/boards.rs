//! One GPU board, through the slots that have held it.

use faultline_correlate::placements::{Boot, placements};
use faultline_proto::{Event, Gpu, GpuPlacement, Time};

use super::{Result, Store, conditions::Conditions, from_json};

/// Of all the nodes that have held one board.
const MOST_STATES: usize = 20_000;

impl Store {
    /// The board with this UUID or serial number as last seen, and its stays, oldest first.
    pub async fn board(&self, name: &str) -> Result<Option<(Gpu, Vec<GpuPlacement>)>> {
        let Some(gpu) = self.latest_listing(name).await? else { return Ok(None) };
        let conditions = Conditions::default().among("node", self.hosts_of(&gpu.uuid).await?).equal("type", "node");
        let sql =
            format!("SELECT body FROM node_history FINAL WHERE {conditions} ORDER BY time DESC LIMIT {MOST_STATES}");
        let events = self.fetch_events(&sql, &conditions).await?;
        let states =
            events.iter().rev().filter_map(|event| if let Event::Node(state) = event { Some(state) } else { None });
        let states = Vec::from_iter(states);
        let mut boots = Boot::at_moves(&gpu.uuid, &states);
        for boot in &mut boots {
            boot.first_fault = self.first_fault_in(boot).await?;
        }
        let stays = placements(&gpu.uuid, &states, &boots);
        Ok(Some((gpu, stays)))
    }

    pub(super) async fn hosts_of(&self, uuid: &str) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT node FROM gpu_history WHERE gpu_uuid = ?";
        Ok(self.client().query(sql).bind(uuid).fetch_all().await?)
    }

    async fn latest_listing(&self, name: &str) -> Result<Option<Gpu>> {
        // Only the first can use the table's order.
        for named in ["gpu_uuid = ?", "serial != '' AND upper(serial) = upper(?)"] {
            let sql = format!("SELECT body FROM gpu_history WHERE {named} ORDER BY time DESC LIMIT 1");
            if let Some(body) = self.client().query(&sql).bind(name).fetch_optional::<String>().await? {
                return from_json(&body).map(Some);
            }
        }
        Ok(None)
    }

    async fn first_fault_in(&self, boot: &Boot) -> Result<Option<Time>> {
        let conditions = Conditions::default().equal("node", &boot.node).equal("details['boot_id']", &boot.id);
        let conditions = conditions.during("time", boot.after, Some(boot.reported));
        let sql = format!("SELECT time FROM faults FINAL WHERE {conditions} ORDER BY time LIMIT 1");
        Ok(conditions.bind(self.client().query(&sql)).fetch_optional::<i64>().await?.map(Time::from_micros))
    }
}
