//! The alerts about faults that stand out on a value and cannot be laid at its door.

use std::collections::BTreeMap;

use faultline_proto::Time;
use serde::{Deserialize, Serialize};

use super::{
    cases::{OPEN_FOR, QUIET, WITHDRAWN, withdrawal},
    text::{self, Doubt, Remark},
};
use crate::{
    alerts::Alerts,
    census::{Census, ModelId, Topic, ValueId},
};

/// One alert, which covers every topic in doubt on one value and model.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Notice {
    alert_id: String,
    first: Topic,
    remarks: BTreeMap<Topic, Remark>,
    due: Time,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Notices(BTreeMap<(ValueId, ModelId), Notice>);

impl Notices {
    pub fn doubt(&self, value: ValueId) -> Option<(Topic, Doubt)> {
        let remarks = self.0.range((value, 0)..(value + 1, 0)).flat_map(|(_, notice)| &notice.remarks);
        remarks.map(|(&topic, remark)| (topic, remark.doubt)).next()
    }

    pub fn add(
        &mut self,
        (value, model): (ValueId, ModelId),
        topic: Topic,
        remark: Remark,
        census: &Census,
        alerts: &mut Alerts,
    ) {
        let due = alerts.now() + OPEN_FOR;
        let new = || Notice { alert_id: String::new(), first: topic, remarks: BTreeMap::new(), due };
        let notice = self.0.entry((value, model)).or_insert_with(new);
        notice.remarks.insert(topic, remark);
        let alert = text::inconclusive(value, model, notice.first, &notice.remarks, census);
        (notice.alert_id, notice.due) = (alert.id.clone(), due);
        alerts.fire(alert);
    }

    /// Resolves all of a value's.
    pub fn close(&mut self, value: ValueId, reason: &str, alerts: &mut Alerts) {
        let own = self.0.extract_if((value, 0)..(value + 1, 0), |_, _| true);
        own.for_each(|(_, notice)| alerts.resolve_because(&notice.alert_id, reason));
    }

    pub fn deadline(&self, census: &Census) -> Option<Time> {
        self.0.iter().flat_map(|(&(value, _), notice)| [Some(notice.due), withdrawal(value, census)]).flatten().min()
    }

    pub fn review(&mut self, census: &Census, alerts: &mut Alerts) {
        let now = alerts.now();
        let is_withdrawn = |value| withdrawal(value, census).is_some_and(|time| time <= now);
        for ((value, _), notice) in
            self.0.extract_if(.., |&(value, _), notice| is_withdrawn(value) || notice.due <= now)
        {
            alerts.resolve_because(&notice.alert_id, if is_withdrawn(value) { WITHDRAWN } else { QUIET });
        }
    }
}
