//! Who sent a request, and whether they may do what it asks.
//!
//! Every credential that is shown must be valid. Their rights add up, and each one's tie to a node holds.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use faultline_proto::{
    Time, limits,
    text::{clip, printable},
};
use parking_lot::Mutex;
use prost::Message;
use rustls::pki_types::CertificateDer;
use tonic::{Extensions, Status};

use super::{
    Access, Right,
    certificate::Subject,
    local_user::LocalUser,
    policy::{EXPIRY_NOTICE, Policy},
    quiet_log::QuietLog,
    redact::redact,
    rights::Requirement,
    tls::ClientAuthorities,
    tokens::TokenHash,
};

/// How long a chain's verification is trusted under one policy. It bounds how late an intermediate's expiry is seen.
const VERDICT_LIFE: Duration = Duration::from_secs(300);

static REFUSALS: QuietLog = QuietLog::every(Duration::from_secs(10));
static EXPIRIES: QuietLog = QuietLog::every(Duration::from_secs(3600));

/// The other end of a connection.
pub(super) struct Peer {
    pub address: SocketAddr,
    /// The address that the port was bound to.
    pub listener: SocketAddr,
    /// Set if either end is on loopback.
    local_user: Option<LocalUser>,
    /// The certificates that it showed, or `None` on a connection with no TLS.
    chain: Option<Vec<CertificateDer<'static>>>,
    subject: Option<Subject>,
    verdict: Mutex<Option<Verdict>>,
    admitted: AtomicBool,
}

struct Verdict {
    policy: Weak<Policy>,
    reached: Instant,
    outcome: Result<(), String>,
}

impl Peer {
    pub fn new(
        address: SocketAddr,
        listener: SocketAddr,
        local_user: Option<LocalUser>,
        chain: Option<Vec<CertificateDer<'static>>>,
    ) -> Self {
        let subject = chain.iter().flatten().next().and_then(Subject::of);
        Self {
            address,
            listener,
            local_user,
            chain,
            subject,
            verdict: Mutex::default(),
            admitted: AtomicBool::new(false),
        }
    }

    /// Whether any of its requests has been let through.
    pub fn was_admitted(&self) -> bool {
        self.admitted.load(Ordering::Relaxed)
    }

    /// The holder of its certificate, if it showed one.
    fn verified(&self, policy: &Arc<Policy>, authorities: &ClientAuthorities) -> Result<Option<&Subject>, Status> {
        let Some(chain) = self.chain.as_deref().filter(|chain| !chain.is_empty()) else { return Ok(None) };
        let subject = self.subject.as_ref().ok_or_else(|| Status::unauthenticated("the certificate is malformed"))?;
        let refused =
            |why: &str| Status::unauthenticated(format!("the certificate of {} {why}", named(subject.name())));
        let now = Time::now();
        if subject.expires <= now {
            return Err(refused(&format!("expired at {}", subject.expires)));
        }
        let mut cached = self.verdict.lock();
        cached.take_if(|old| old.policy.as_ptr() != Arc::as_ptr(policy) || old.reached.elapsed() > VERDICT_LIFE);
        let verdict = cached.get_or_insert_with(|| {
            let outcome = authorities.verify(chain, now);
            if outcome.is_ok() && subject.expires < now + EXPIRY_NOTICE {
                let name = named(subject.name());
                EXPIRIES.warn(format_args!("the certificate of {name} expires at {}", subject.expires));
            }
            Verdict { policy: Arc::downgrade(policy), reached: Instant::now(), outcome }
        });
        verdict.outcome.as_ref().map_err(|why| refused(why))?;
        Ok(Some(subject))
    }
}

/// A name from outside, short enough for a status.
fn named(name: &str) -> String {
    format!("{:?}", clip(name, limits::NAME_BYTES))
}

/// The name of a valid credential, as it is recorded.
fn plain(name: &str) -> String {
    printable(clip(name, limits::NAME_BYTES)).into_owned()
}

/// Who sent a request.
#[derive(Clone)]
pub struct Caller(Option<Arc<Shown>>);

struct Shown {
    access: Access,
    peer: Arc<Peer>,
    token: Option<TokenHash>,
}

impl Caller {
    /// The sender of a request. One that did not come through [`super::Listeners`] may do nothing.
    pub fn of(extensions: &Extensions) -> Self {
        extensions.get::<Self>().cloned().unwrap_or(Self(None))
    }

    /// Checked for every batch, so that a stream does not outlive its credential.
    pub fn may_report_as(&self, node: &str) -> Result<(), Status> {
        self.check(Requirement::Right(Right::Ingest), Some(node))
    }

    /// Who they are, for the record: a Unix user, or a token's or a certificate's name.
    pub fn name(&self) -> String {
        self.standing().map(|standing| standing.name).unwrap_or_default()
    }

    pub fn may(&self, right: Right) -> bool {
        self.standing().is_ok_and(|standing| standing.allows(right))
    }

    /// Makes the call `service`.`method` for them, if they may, and gives as much of the answer as they may see.
    pub async fn call<Request, Answer, Answering>(
        &self,
        (service, method): (&str, &str),
        request: Request,
        handler: impl FnOnce(Request) -> Answering,
    ) -> Result<Answer, Status>
    where
        Request: Message + Default + PartialEq,
        Answer: Message + Default,
        Answering: Future<Output = Result<Answer, Status>>,
    {
        let need = Requirement::of_call(&format!("/faultline.v1.{service}/{method}"));
        self.shown()?.check(need, None)?;
        if need != Requirement::Right(Right::Health) || self.may(Right::Read) {
            return handler(request).await;
        }
        // Counting what matches a job or a text would tell what is hidden.
        if redact(&format!("{method}Request"), &request)? != request {
            return Err(Status::permission_denied("selecting by a job, a user or a text needs the right to read"));
        }
        redact(&format!("{method}Response"), &handler(request).await?)
    }

    fn shown(&self) -> Result<&Shown, Status> {
        self.0.as_deref().ok_or_else(|| Status::unauthenticated("the request's sender is unknown"))
    }

    fn standing(&self) -> Result<Standing, Status> {
        let shown = self.shown()?;
        shown.standing(&shown.access.policy(), None)
    }

    pub(super) fn new(access: Access, peer: Arc<Peer>, token: Option<TokenHash>) -> Self {
        Self(Some(Arc::new(Shown { access, peer, token })))
    }

    pub(super) fn check(&self, need: Requirement, node: Option<&str>) -> Result<(), Status> {
        let shown = self.shown()?;
        let outcome = shown.check(need, node);
        match &outcome {
            Ok(()) if need == Requirement::Nothing => {}
            Ok(()) => shown.peer.admitted.store(true, Ordering::Relaxed),
            Err(status) => REFUSALS.warn(format_args!("refused {}: {}", shown.peer.address.ip(), status.message())),
        }
        outcome
    }
}

/// Who a caller has proved to be, and what that allows.
struct Standing {
    name: String,
    rights: Vec<Right>,
}

impl Standing {
    fn allows(&self, needed: Right) -> bool {
        self.rights.iter().any(|right| right.includes(needed))
    }
}

impl Shown {
    fn check(&self, need: Requirement, node: Option<&str>) -> Result<(), Status> {
        let policy = self.access.policy();
        if need == Requirement::Nothing {
            return Ok(());
        }
        if policy.tls.is_some() && self.peer.chain.is_none() {
            return Err(Status::failed_precondition("this aggregator requires TLS; use https://"));
        }
        // A reload may have been checked against other addresses than the ones in use.
        if policy.check_enough_for(self.peer.listener).is_err() {
            return Err(Status::unavailable("this aggregator listens beyond loopback without TLS and authentication"));
        }
        if matches!(need, Requirement::RightIfSetUp(_)) && !policy.authenticates() {
            return Ok(());
        }
        let standing = self.standing(&policy, node)?;
        match need {
            Requirement::RightOrCluster(_) if standing.allows(Right::Cluster) => Ok(()),
            Requirement::Right(right) | Requirement::RightOrCluster(right) | Requirement::RightIfSetUp(right)
                if !standing.allows(right) =>
            {
                let what = if right == Right::Health { "read health".into() } else { right.to_string() };
                Err(Status::permission_denied(format!("the {} lacks the right to {what}", standing.name)))
            }
            _ => Ok(()),
        }
    }

    fn standing(&self, policy: &Arc<Policy>, node: Option<&str>) -> Result<Standing, Status> {
        if !policy.authenticates() {
            let name = match &self.peer.local_user {
                Some(user) => user.admitted()?.to_owned(),
                None => format!("someone at {}", self.peer.address.ip()),
            };
            return Ok(Standing { name, rights: Right::ALL.into() });
        }

        let mut holders = Vec::new();
        let mut rights = Vec::new();
        let other_node = |holder: &str, node: &str| {
            Status::permission_denied(format!("the {holder} does not allow reporting as the node {}", named(node)))
        };
        if let Some(authorities) = &policy.authorities
            && let Some(subject) = self.peer.verified(policy, authorities)?
        {
            let holder = format!("certificate {}", plain(subject.name()));
            if let Some(node) = node.filter(|node| !subject.names.iter().any(|name| name == node)) {
                return Err(other_node(&holder, node));
            }
            match subject.names.iter().find_map(|name| policy.config.certificate_rights.get(name)) {
                Some(granted) => rights.extend(granted),
                None => rights.push(Right::Ingest),
            }
            holders.push(holder);
        }
        if let (Some(tokens), Some(hash)) = (&policy.tokens, &self.token) {
            let token = tokens.get(hash).ok_or_else(|| Status::unauthenticated("the token is unknown or revoked"))?;
            let holder = format!("token {}", plain(&token.name));
            if let Some(expires) = token.expires.filter(|expires| *expires <= Time::now()) {
                return Err(Status::unauthenticated(format!("the {holder} expired at {expires}")));
            }
            if let Some(node) = node.filter(|node| token.node.as_ref().is_some_and(|own| own != node)) {
                return Err(other_node(&holder, node));
            }
            rights.extend(&token.rights);
            holders.push(holder);
        }

        match (holders.is_empty(), &policy.tokens) {
            (true, None) => Err(Status::unauthenticated("a client certificate is needed")),
            (true, Some(_)) => Err(Status::unauthenticated("a token is needed")),
            (false, _) => Ok(Standing { name: holders.join(" with the "), rights }),
        }
    }
}
