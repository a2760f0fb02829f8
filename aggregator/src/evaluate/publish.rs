//! Which alerts the notifier is given. It resolves any that is left out, so only whole history may withdraw one.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use faultline_proto::{Alert, NodeStatus, Time};

use crate::{notify::Notifier, roster::Roster, troubles::Troubles};

pub struct Publisher {
    notifier: Notifier,
    roster: Roster,
    troubles: Troubles,
    /// The rules' alerts, and whether they follow from a finished replay.
    of_rules: (Vec<Arc<Alert>>, bool),
    /// The store's own alerts, and whether its history was damaged, when they were last looked at.
    of_store: (Vec<Alert>, bool),
    published: Vec<Arc<Alert>>,
}

impl Publisher {
    /// `firing` are the stored alerts that fire.
    pub fn new(notifier: Notifier, roster: Roster, troubles: Troubles, firing: Vec<Alert>) -> Self {
        let published = firing.into_iter().map(Arc::new).collect();
        Self { notifier, roster, troubles, of_rules: Default::default(), of_store: Default::default(), published }
    }

    pub async fn publish(&mut self, alerts: Vec<Arc<Alert>>) {
        let was_replayed = std::mem::replace(&mut self.of_rules, (alerts, true)).1;
        self.send(!was_replayed).await;
    }

    /// Takes the alerts of rules that have seen only what arrived during the replay, and history before `floor`.
    /// Of those, a new need alone is sure enough to wake someone, as it takes no other history.
    pub async fn publish_before_replay(&mut self, mut alerts: Vec<Arc<Alert>>, floor: Time) {
        let is_in_service = |node: &String| {
            let status = self.roster.read(node, |entry| entry.status(Time::now()));
            !matches!(status, Some(NodeStatus::Maintenance | NodeStatus::Retired))
        };
        let is_new = |alert: &Alert| alert.name == "GpuNeedsAction" && alert.starts_at >= Some(floor);
        alerts.retain(|alert| is_new(alert) && alert.labels.get("node").is_some_and(is_in_service));
        self.of_rules = (alerts, false);
        self.send(false).await;
    }

    /// Publishes if the store's own state has changed.
    pub async fn follow_store(&mut self) {
        if self.of_store != self.look_at_store() {
            self.send(false).await;
        }
    }

    fn look_at_store(&self) -> (Vec<Alert>, bool) {
        (self.troubles.alerts(Time::now()), self.troubles.is_history_damaged())
    }

    async fn send(&mut self, even_if_unchanged: bool) {
        self.of_store = self.look_at_store();
        let ((of_rules, is_replayed), (own, is_damaged)) = (&self.of_rules, &self.of_store);
        let mut alerts = match (is_replayed, is_damaged) {
            (true, false) => of_rules.clone(),
            (true, true) => [of_rules.clone(), unaccounted(&self.published, of_rules)].concat(),
            (false, _) => with_news(&self.published, of_rules),
        };
        alerts.extend(own.iter().map(|alert| {
            let before = self.published.iter().find(|known| known.id == alert.id).and_then(|known| known.starts_at);
            Arc::new(Alert { starts_at: before.or(Some(Time::now())), ..alert.clone() })
        }));
        let is_same = |(a, b): (&Arc<Alert>, &Arc<Alert>)| Arc::ptr_eq(a, b) || a == b;
        let is_known = self.published.len() == alerts.len() && self.published.iter().zip(&alerts).all(is_same);
        if even_if_unchanged || !is_known {
            self.notifier.publish(alerts.iter().map(|alert| Alert::clone(alert)).collect()).await;
        }
        self.published = alerts;
    }
}

/// The rules' alerts that were firing, and that the rules now neither hold nor have seen end.
fn unaccounted(published: &[Arc<Alert>], of_rules: &[Arc<Alert>]) -> Vec<Arc<Alert>> {
    let mut known_until = HashMap::<&str, Time>::new();
    for alert in of_rules {
        let until = known_until.entry(&alert.id).or_default();
        *until = alert.ends_at.unwrap_or(Time::from_micros(i64::MAX)).max(*until);
    }
    let is_forgotten = |alert: &Alert| known_until.get(&*alert.id).copied() < alert.starts_at;
    let open = published.iter().filter(|alert| alert.is_firing() && !Troubles::is_own_alert(alert));
    open.filter(|alert| is_forgotten(alert)).cloned().collect()
}

/// What was published stands as it is, with those of `news` that fire and are not among it.
fn with_news(published: &[Arc<Alert>], news: &[Arc<Alert>]) -> Vec<Arc<Alert>> {
    let known: HashSet<&str> = published.iter().map(|alert| alert.id.as_str()).collect();
    let news = news.iter().filter(|alert| alert.is_firing() && !known.contains(&*alert.id));
    published.iter().filter(|alert| !Troubles::is_own_alert(alert)).chain(news).cloned().collect()
}

#[cfg(test)]
mod tests {
    use faultline_proto::AlertStatus;

    use super::*;

    fn alert(id: &str, starts: i64, ends: Option<i64>) -> Arc<Alert> {
        let status = if ends.is_some() { AlertStatus::Resolved } else { AlertStatus::Firing }.into();
        let (starts_at, ends_at) = (Some(Time::from_seconds(starts)), ends.map(Time::from_seconds));
        Arc::new(Alert { id: id.into(), status, starts_at, ends_at, ..Alert::default() })
    }

    #[test]
    fn damaged_history_ends_only_the_alerts_whose_end_it_holds() {
        let published = ["lost", "lost again", "mended", "open"].map(|id| alert(id, 100, None));
        let of_rules = [alert("lost again", 10, Some(20)), alert("mended", 100, Some(200)), alert("open", 90, None)];
        assert_eq!(unaccounted(&published, &of_rules), published[..2]);
    }
}
