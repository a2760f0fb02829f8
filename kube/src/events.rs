//! Events, which `kubectl describe` shows under their object.

use faultline_proto::text::clip;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1 as meta,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::{MANAGER, trouble::in_time};

const MESSAGE_BYTES: usize = 1024;
/// What a name's 253 bytes leave beside a hash.
const NAME_BYTES: usize = 230;

#[derive(Debug, Clone, PartialEq)]
pub struct Notice {
    pub reason: &'static str,
    pub is_warning: bool,
    pub message: String,
}

impl Notice {
    /// Posting again for the same object, reason and `occasion` rewrites the Event, and adds none.
    pub async fn post(&self, client: &Client, object: &ObjectReference, occasion: &str) -> anyhow::Result<()> {
        let stem = clip(object.name.as_deref().unwrap_or_default(), NAME_BYTES).trim_end_matches(['.', '-']);
        let hash = xxh3_64(format!("{:?} {} {occasion}", object.uid, self.reason).as_bytes());
        let (name, message) = (format!("{stem}.{hash:016x}"), clip(&self.message, MESSAGE_BYTES));
        let now = Some(meta::Time(k8s_openapi::jiff::Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
            involved_object: object.clone(),
            reason: Some(self.reason.into()),
            message: Some(message.into()),
            type_: Some(if self.is_warning { "Warning" } else { "Normal" }.into()),
            source: Some(EventSource { component: Some(MANAGER.into()), host: None }),
            reporting_component: Some(MANAGER.into()),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        // A node has no namespace, and its Events are kept in `default`.
        let events = Api::<Event>::namespaced(client.clone(), object.namespace.as_deref().unwrap_or("default"));
        let post = async {
            match events.create(&PostParams::default(), &event).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {
                    events.patch(&name, &PatchParams::default(), &Patch::Merge(json!({"message": message}))).await
                }
                created => created,
            }
        };
        in_time(post).await.map(drop)
    }
}
