//! Starts the agent's parts, and stops them in order.

use std::{
    fs::{self, DirBuilder},
    net,
    os::unix::fs::DirBuilderExt,
    path::{self, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use faultline_host::{framing, glob::Glob};
use faultline_model::source;
use faultline_proto::SourceStatus;
use faultline_run::protocol::SOCKET_FILE;
use tokio::{
    net::TcpListener,
    sync::watch,
    task::JoinHandle,
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    heartbeat::Heartbeat,
    metrics,
    state_writer::{self, StateWriter},
};
use crate::{
    config::{Config, default_state_dir},
    delivery::{
        spool::{Folder, Spool},
        uplink::{self, Servers, Uplink},
    },
    pipeline::{Pipeline, Policy},
    sources::{
        access::Access,
        devices::Watcher,
        files::{self, Files},
        host::HostWatcher,
        journal,
        local_socket::LocalSocket,
        processes::Processes,
    },
    workers::Workers,
};

/// Granted to the disk even when the drain's deadline has passed.
const LEAST_TIME_TO_SAVE: Duration = Duration::from_secs(1);

/// A running agent.
pub struct Agent {
    config: Config,
    pipeline: Arc<Pipeline>,
    files: Arc<Files>,
    socket: PathBuf,
    workers: Workers,
    servers: watch::Sender<Servers>,
    draining: CancellationToken,
    uplink: JoinHandle<()>,
    _metrics: Option<AbortOnDropHandle<()>>,
}

/// What the configuration names, once it is found to be sound.
struct Loaded {
    policy: Policy,
    globs: Vec<Glob>,
    servers: Servers,
}

impl Loaded {
    fn new(config: &Config) -> anyhow::Result<Self> {
        config.validate()?;
        Ok(Self {
            servers: uplink::servers(&config.servers, &config.credentials)?,
            globs: files::globs(&config.watch)?,
            policy: Policy::load(config)?,
        })
    }
}

impl Agent {
    /// Checks a configuration and the files that it names, taking no lock or port. It needs a tokio runtime.
    pub fn check(config: &Config) -> anyhow::Result<()> {
        Loaded::new(config).map(drop)
    }

    /// Starts an agent that works until `stop` is cancelled. It needs a tokio runtime.
    pub fn start(config: Config, stop: CancellationToken) -> anyhow::Result<Self> {
        let Loaded { policy, globs, servers } = Loaded::new(&config)?;
        let listener = config.metrics_listen.map(listen).transpose()?;
        let name = config.node_name();
        let state_dir = path::absolute(config.state_dir.clone().unwrap_or_else(default_state_dir))?;
        let spool = open_spool(&state_dir, u64::from(config.spool_mebibytes) << 20)
            .with_context(|| format!("cannot use the state folder {}", state_dir.display()))?;
        tracing::info!("watching the node {name}, with its state in {}", state_dir.display());

        let socket = state_dir.join(SOCKET_FILE);
        let callers = framing::listen(&socket).with_context(|| format!("cannot listen at {}", socket.display()))?;
        let (node, unsure) = state_writer::resume(&config, &state_dir);
        let pipeline = Arc::new(Pipeline::new(&config, policy, node, spool));
        pipeline.commit_faults(unsure);
        let workers = Workers::new(stop.child_token());

        let access = Arc::new(Access::new(&config.host, &config.watch)?);
        let files = Arc::new(Files::start(pipeline.clone(), access.clone(), workers.clone(), &config, globs)?);
        let processes = Arc::new(Processes::new(pipeline.clone(), access.clone(), files.clone()));
        if config.journal {
            journal::spawn(pipeline.clone(), &workers, &config)?;
        } else {
            pipeline.node().set_source(SourceStatus::absent(source::JOURNAL, "turned off in the configuration", ""));
        }
        for vendor in source::VENDORS {
            let (pipeline, state_dir) = (pipeline.clone(), state_dir.clone());
            workers.spawn_unawaited(source::of_vendor(vendor), move || {
                Watcher::new(&pipeline, &state_dir, vendor).run()
            })?;
        }
        let host = Arc::new(HostWatcher::new(pipeline.clone()));
        let polling = host.clone();
        workers.spawn_unawaited(source::HOST, move || polling.run())?;
        let scanning = processes.clone();
        workers.spawn_unawaited(source::JOBS, move || scanning.run())?;
        let local_socket = LocalSocket::new(pipeline.clone(), access, processes.clone());
        workers.spawn_unawaited("local socket", move || local_socket.serve(&callers))?;

        let writer = StateWriter::new(pipeline.clone(), state_dir, config.heartbeat());
        workers.spawn_last("state writer", move || writer.run())?;
        let heartbeat = Heartbeat {
            pipeline: pipeline.clone(),
            files: files.clone(),
            processes,
            host,
            interval: config.heartbeat(),
        };
        let pulse = workers.pulse();
        workers.spawn_last("heartbeat", move || heartbeat.run(&pulse))?;

        let (servers, draining) = (watch::Sender::new(servers), CancellationToken::new());
        let uplink = Uplink {
            node: name,
            outbox: pipeline.outbox.clone(),
            listener: pipeline.clone(),
            servers: servers.subscribe(),
            draining: draining.clone(),
            ephemeral: config.ephemeral,
        };
        let (pulse, stop) = (workers.pulse(), workers.stop.clone());
        let uplink = tokio::spawn(async move {
            let _stop_if_it_dies = stop.drop_guard();
            let beating = async {
                loop {
                    pulse.beat();
                    tokio::time::sleep(Duration::from_secs(2)).await;
                }
            };
            tokio::select! { () = uplink.run() => {}, () = beating => {} }
        });
        let serve = |listener| tokio::spawn(metrics::serve(listener, pipeline.clone(), files.clone()));
        let _metrics = listener.map(serve).map(AbortOnDropHandle::new);
        Ok(Self { config, pipeline, files, socket, workers, servers, draining, uplink, _metrics })
    }

    /// A number that rises every few seconds, unless the pipeline is stuck. A hung mount or a missing aggregator
    /// does not stop it, as a restart mends neither.
    pub fn progress(&self) -> impl Fn() -> u64 + Send + use<> {
        let workers = self.workers.clone();
        move || workers.progress()
    }

    /// Takes on new rules, servers, credentials, labels and privacy settings: all of them, or none.
    pub fn reload(&self, config: &Config) -> anyhow::Result<()> {
        let Loaded { policy, servers, .. } = Loaded::new(config)?;
        self.pipeline.set_policy(policy);
        self.servers.send_replace(servers);
        Ok(())
    }

    /// Resolves when the agent is told to stop, or a part of it has died.
    pub async fn stopping(&self) {
        self.workers.stop.cancelled().await;
    }

    /// Waits until the agent is stopped, and then delivers what it can within the drain's deadline.
    pub async fn finished(mut self) -> anyhow::Result<()> {
        self.stopping().await;
        let (now, allowed) = (Instant::now(), Duration::from_secs_f64(self.config.drain_seconds));
        self.files.wake();
        // A thread that hangs with its mount is left behind. Its logs are taken up from their checkpoints.
        let _ = timeout_at(now + allowed / 3, self.workers.ended()).await;
        self.pipeline.close();
        // A last caller wakes the local socket's thread.
        let _ = framing::connect(&self.socket);
        let _ = fs::remove_file(&self.socket);
        let _ = timeout_at((now + allowed).max(Instant::now() + LEAST_TIME_TO_SAVE), self.workers.last_ended()).await;
        self.draining.cancel();
        let ended = timeout_at(now + allowed, &mut self.uplink).await;
        self.uplink.abort();

        let pipeline = self.pipeline.clone();
        let close = tokio::task::spawn_blocking(move || {
            // This records the last acknowledgement, and so spares the next start from sending it all again.
            pipeline.outbox.commit(Vec::new(), Vec::new());
            pipeline.outbox.spool().backlog_bytes()
        });
        match timeout_at(Instant::now() + LEAST_TIME_TO_SAVE, close).await {
            Ok(Ok(0)) => tracing::info!("stopped, with everything delivered"),
            Ok(Ok(bytes)) => tracing::warn!("stopped, with up to {bytes} bytes left in the spool for the next start"),
            _ => tracing::warn!("stopped, with the spool's disk not answering"),
        }
        match self.workers.crashed().or(matches!(ended, Ok(Err(_))).then_some(uplink::SOURCE)) {
            Some(part) => bail!("the agent's {part} task crashed"),
            None => Ok(()),
        }
    }
}

fn open_spool(state_dir: &Path, cap_bytes: u64) -> std::io::Result<Spool> {
    // Any user's `run` and `check` look in here. The spool inside is private.
    DirBuilder::new().recursive(true).mode(0o755).create(state_dir)?;
    Spool::open(Folder::lock(&state_dir.join("spool"))?, cap_bytes)
}

fn listen(address: net::SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = net::TcpListener::bind(address).with_context(|| format!("cannot serve metrics on {address}"))?;
    listener.set_nonblocking(true)?;
    tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
    Ok(TcpListener::from_std(listener)?)
}
