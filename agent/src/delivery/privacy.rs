//! Keeps on the node what its operator wants kept there.

use std::path::Path;

use anyhow::Context;
use faultline_detect::Rules;
use faultline_host::glob::Glob;
use faultline_model::{Facts, Trusted};
use faultline_proto::{Ending, Fault, Job};
use nix::unistd::{Uid, User};
use serde::Deserialize;

/// The `[privacy]` section of the agent's configuration.
#[derive(Debug, Clone, PartialEq, Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct PrivacyConfig {
    /// Globs of files and folders that are not read, nor links to them. A relative one applies in any folder.
    pub exclude_paths: Vec<String>,
    /// Names or ids whose files, jobs and journal entries are not reported. A kernel's or a device's fault under their
    /// job is, without the job, pid or text.
    pub exclude_users: Vec<String>,
    /// Whether pieces of the original text leave the node. Without them, jobs' faults also lose their stacks,
    /// exceptions' messages, and any details that quote them.
    pub excerpts: bool,
}

impl Default for PrivacyConfig {
    fn default() -> Self {
        Self { exclude_paths: Vec::new(), exclude_users: Vec::new(), excerpts: true }
    }
}

#[derive(Default)]
pub struct Privacy {
    paths: Vec<Glob>,
    uids: Vec<u32>,
    /// Each user both by name and by number, as a job can carry either.
    users: Vec<String>,
    hide_text: bool,
}

impl Privacy {
    pub fn new(config: &PrivacyConfig) -> anyhow::Result<Self> {
        let mut privacy = Self { hide_text: !config.excerpts, ..Self::default() };
        for pattern in &config.exclude_paths {
            // A relative pattern would otherwise depend on where the agent was started, and exclude nothing.
            let anywhere = if pattern.starts_with('/') { "" } else { "/**/" };
            privacy.paths.push(Glob::parse(&format!("{anywhere}{pattern}")).context("privacy.exclude_paths")?);
        }
        for user in &config.exclude_users {
            let uid = match user.parse() {
                Ok(uid) => Uid::from_raw(uid),
                Err(_) => {
                    let found = User::from_name(user).ok().flatten();
                    found.with_context(|| format!("privacy.exclude_users: there is no user {user:?}"))?.uid
                }
            };
            privacy.uids.push(uid.as_raw());
            privacy.users.push(uid.to_string());
            privacy.users.extend(User::from_uid(uid).ok().flatten().map(|user| user.name));
        }
        Ok(privacy)
    }

    pub fn excludes_path(&self, path: &Path) -> bool {
        self.paths.iter().any(|glob| path.ancestors().any(|path| glob.matches(path)))
    }

    pub fn excludes_uid(&self, uid: u32) -> bool {
        self.uids.contains(&uid)
    }

    pub fn excludes_job(&self, job: Option<&Job>) -> bool {
        job.is_some_and(|job| self.users.contains(&job.user))
    }

    /// What may leave the node of a fault. An excluded user's GPU still reports, but does not say who used it.
    pub fn filter(&self, rules: &Rules, mut fault: Fault) -> Option<Fault> {
        let (excluded, is_trusted) = (self.excludes_job(fault.job.as_ref()), fault.trust().may_condemn());
        if excluded {
            if !is_trusted {
                return None;
            }
            (fault.job, fault.pid, fault.rank) = (None, None, None);
            fault.occurrences.iter_mut().for_each(|occurrence| (occurrence.pid, occurrence.rank) = (None, None));
        }
        if excluded || self.hide_text {
            fault.excerpt.clear();
        }
        if excluded || (self.hide_text && !is_trusted) {
            // These can quote the job too.
            let general = fault.xid.filter(|_| is_trusted).map(|xid| rules.xid(xid));
            fault.summary = general.unwrap_or_else(|| rules.kind(fault.kind(), fault.vendor())).summary;
            fault.keep_only_facts();
            fault.frames.clear();
        }
        Some(fault)
    }

    pub fn filter_ending(&self, rules: &Rules, mut ending: Ending) -> Option<Ending> {
        if self.hide_text {
            ending.last_words.clear();
        }
        for failure in &mut ending.failures {
            failure.fault = failure.fault.take().and_then(|fault| self.filter(rules, fault));
        }
        (!self.excludes_job(ending.job.as_ref())).then_some(ending)
    }
}

#[cfg(test)]
mod tests {
    use faultline_proto::{Frame, Kind, Source};

    use super::*;

    fn fault(source: Source) -> Fault {
        Fault {
            source: source.into(),
            kind: Kind::DeviceAssert.into(),
            summary: "secret".into(),
            excerpt: "secret".into(),
            details: [("assertion".into(), "secret".into())].into(),
            frames: vec![Frame { function: "secret".into(), ..Frame::default() }],
            job: Some(Job { user: "root".into(), ..Job::default() }),
            ..Fault::default()
        }
    }

    #[test]
    fn without_excerpts_nothing_that_a_job_printed_is_left() {
        let privacy = Privacy::new(&PrivacyConfig { excerpts: false, ..PrivacyConfig::default() }).unwrap();
        let left = privacy.filter(&Rules::builtin(), fault(Source::Job)).unwrap();
        assert!(!format!("{left:?}").contains("secret"), "{left:?}");
        assert_eq!(left.kind(), Kind::DeviceAssert);
    }

    #[test]
    fn an_excluded_users_gpu_still_reports_without_naming_them() {
        let privacy = Privacy::new(&PrivacyConfig { exclude_users: vec!["0".into()], ..Default::default() }).unwrap();
        assert_eq!(privacy.filter(&Rules::builtin(), fault(Source::Job)), None);
        let left = privacy.filter(&Rules::builtin(), fault(Source::Kernel)).unwrap();
        assert_eq!((left.job, left.excerpt.as_str()), (None, ""));
    }

    #[test]
    fn a_reset_under_an_excluded_users_job_still_tells_its_outcome() {
        let privacy = Privacy::new(&PrivacyConfig { exclude_users: vec!["0".into()], ..Default::default() }).unwrap();
        let mut reset = fault(Source::Kernel);
        reset.set_recovered(true);
        let left = privacy.filter(&Rules::builtin(), reset).unwrap();
        assert!(left.has_recovered() && left.details.len() == 1, "{left:?}");
    }

    #[test]
    fn an_excluded_folder_covers_what_is_in_it_and_a_bare_name_applies_anywhere() {
        let exclude_paths = vec!["/home/*/private".into(), "*.secret".into()];
        let privacy = Privacy::new(&PrivacyConfig { exclude_paths, ..Default::default() }).unwrap();
        assert!(privacy.excludes_path(Path::new("/home/a/private/deep/job.log")));
        assert!(privacy.excludes_path(Path::new("/var/log/job.secret")));
        assert!(!privacy.excludes_path(Path::new("/home/a/b/private/job.log")));
    }
}
