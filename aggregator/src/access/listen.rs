//! The two ports: accepting, handshakes, and the bounds on connections.

use std::{convert::Infallible, io, net::SocketAddr, pin::Pin, sync::Arc, time::Duration};

use anyhow::Context;
use faultline_proto::{
    client::{HANDSHAKE_TIMEOUT, KEEPALIVE_TIMEOUT},
    limits,
};
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::{
    Access,
    caller::Peer,
    guard::{Guard, Protocol},
    local_user::LocalUser,
    policy::is_loopback,
    quiet_log::QuietLog,
};
use crate::tasks::Tasks;

const GRPC_CONNECTIONS: u64 = 32_768;
const HTTP_CONNECTIONS: u64 = 512;
/// Descriptors that connections leave for the store and the receivers.
const RESERVED_FILES: u64 = 128;
/// Room for a fleet that reconnects at once. The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: u32 = 16_384;
const STREAMS_PER_CONNECTION: u32 = 1024;
/// What one stream can have sent and unread. It is small because every agent fills it when the store is slow.
const STREAM_WINDOW_BYTES: u32 = 128 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 2 * STREAM_WINDOW_BYTES;
const HEADER_BYTES: usize = 32 << 10;
/// Longer than a heartbeat, so that a healthy fleet needs no pings from this side.
const KEEPALIVE_INTERVAL: Duration = limits::HEARTBEAT.saturating_add(Duration::from_secs(5));
const HTTP_IDLE_TIME: Duration = Duration::from_secs(30);
/// How long requests in progress get to finish on a connection that is being closed.
const CLOSING_TIME: Duration = Duration::from_secs(3);
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const HTTP2_OPENING: [u8; 3] = *b"PRI";

static TROUBLE: QuietLog = QuietLog::every(Duration::from_secs(10));

/// The two ports, bound before anything slow starts so that a busy one is reported at once.
pub struct Listeners {
    grpc: Listener,
    http: Listener,
}

impl Listeners {
    pub fn bind(grpc: SocketAddr, http: SocketAddr) -> anyhow::Result<Self> {
        let bind = |address| Listener::bind(address).with_context(|| format!("cannot listen on {address}"));
        Ok(Self { grpc: bind(grpc)?, http: bind(http)? })
    }

    /// The gRPC address and the HTTP one.
    pub fn addresses(&self) -> (SocketAddr, SocketAddr) {
        (self.grpc.address, self.http.address)
    }

    pub fn serve(self, access: Access, grpc: Routes, http: axum::Router, tasks: &Tasks) {
        for address in [self.grpc.address, self.http.address] {
            if let Some(lack) = access.policy().lacks(address) {
                tracing::warn!("listening on {address} without {lack}, as --insecure allows");
            }
        }
        let files = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(files, _)| files);
        let room = files.saturating_sub(RESERVED_FILES).max(16);
        let http_room = HTTP_CONNECTIONS.min(room / 8);
        let grpc_room = GRPC_CONNECTIONS.min(room - http_room);
        let grpc = Guard::new(Protocol::Grpc, access.clone(), grpc.into_axum_router());
        let http = Guard::new(Protocol::Http, access.clone(), http);
        tasks.spawn_until_stopped(self.grpc.accept(grpc.into(), grpc_room, tasks.clone()));
        tasks.spawn_until_stopped(self.http.accept(http.into(), http_room, tasks.clone()));
        tasks.spawn_until_stopped(async move {
            loop {
                access.policy().log_warnings();
                sleep(Duration::from_secs(86_400)).await;
            }
        });
    }
}

struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self { address: socket.local_addr()?, socket: socket.listen(BACKLOG)? })
    }

    async fn accept(self, guard: Arc<Guard>, room: u64, tasks: Tasks) {
        let Self { socket, address: listener } = self;
        let places = Arc::new(Semaphore::new(room as usize));
        loop {
            let (stream, address) = match socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    TROUBLE.warn(format_args!("cannot accept a connection on {listener}: {error}"));
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let Ok(place) = places.clone().try_acquire_owned() else {
                TROUBLE.warn(format_args!("turned {} away: {listener} is full, at {room} connections", address.ip()));
                continue;
            };
            let (guard, stopping) = (guard.clone(), tasks.stopping());
            tasks.spawn(async move {
                let handshake = timeout(HANDSHAKE_TIMEOUT, Box::pin(handshake(stream, address, listener, &guard)));
                match stopping.run_until_cancelled(handshake).await {
                    Some(Ok(Ok(Some(opened)))) => converse(opened, guard, stopping).await,
                    Some(Ok(Err(error))) => TROUBLE.warn(format_args!("no TLS with {}: {error}", address.ip())),
                    _ => {}
                }
                drop(place);
            });
        }
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection that is ready for requests.
struct Opened {
    stream: Box<dyn Stream>,
    peer: Peer,
    speaks: Protocol,
    /// Whether client certificates counted when it was made.
    had_authorities: bool,
}

/// Gives `None` if the peer leaves without a word, as a port probe does.
///
/// A peer that starts no TLS, or speaks gRPC to the dashboard, is let through so that the guard can tell it so.
async fn handshake(
    stream: TcpStream,
    address: SocketAddr,
    listener: SocketAddr,
    guard: &Guard,
) -> io::Result<Option<Opened>> {
    let mut first = [0; 3];
    if stream.set_nodelay(true).is_err() || !matches!(stream.peek(&mut first).await, Ok(1..)) {
        return Ok(None);
    }
    // A client of a loopback port can send from any of this machine's addresses.
    let is_local = is_loopback(address) || is_loopback(listener);
    let local_user = if is_local { Some(LocalUser::behind(&stream, address).await) } else { None };
    let policy = guard.access.policy();
    let had_authorities = policy.authorities.is_some();
    let tls = policy.tls.as_ref().map(|tls| match guard.protocol {
        Protocol::Grpc => tls.grpc.clone(),
        Protocol::Http => tls.http.clone(),
    });
    let Some(tls) = tls.filter(|_| first[0] == TLS_HANDSHAKE_RECORD) else {
        let speaks = if first == HTTP2_OPENING { Protocol::Grpc } else { guard.protocol };
        return Ok(Some(Opened {
            stream: Box::new(stream),
            peer: Peer::new(address, listener, local_user, None),
            speaks,
            had_authorities,
        }));
    };
    let stream = TlsAcceptor::from(tls).accept(stream).await?;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    Ok(Some(Opened {
        stream: Box::new(stream),
        peer: Peer::new(address, listener, local_user, Some(chain)),
        speaks: guard.protocol,
        had_authorities,
    }))
}

async fn converse(opened: Opened, guard: Arc<Guard>, stopping: CancellationToken) {
    let Opened { stream, peer, speaks, had_authorities } = opened;
    let (peer, stopping) = (Arc::new(peer), stopping.child_token());
    let service = service_fn(|request| {
        // Only a new handshake lets the client show the certificate that a reload has begun to ask for.
        if !had_authorities && guard.access.policy().authorities.is_some() {
            stopping.cancel();
        }
        let (guard, peer) = (guard.clone(), peer.clone());
        async move { Ok::<_, Infallible>(guard.handle(peer, request).await) }
    });
    // A stranger cannot keep a place by holding a connection open.
    let unwanted = async {
        sleep(HANDSHAKE_TIMEOUT).await;
        if peer.was_admitted() {
            std::future::pending().await
        }
    };
    let closing = stopping.run_until_cancelled(unwanted);
    match speaks {
        Protocol::Grpc => {
            let connection = Box::pin(
                http2::Builder::new(TokioExecutor::new())
                    .timer(TokioTimer::new())
                    .keep_alive_interval(KEEPALIVE_INTERVAL)
                    .keep_alive_timeout(KEEPALIVE_TIMEOUT)
                    .max_concurrent_streams(STREAMS_PER_CONNECTION)
                    .initial_stream_window_size(STREAM_WINDOW_BYTES)
                    .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                    .max_header_list_size(HEADER_BYTES as u32)
                    .serve_connection(TokioIo::new(stream), service),
            );
            drive(connection, closing, http2::Connection::graceful_shutdown).await;
        }
        Protocol::Http => {
            let connection = Box::pin(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(HTTP_IDLE_TIME)
                    .max_buf_size(HEADER_BYTES)
                    .serve_connection(TokioIo::new(stream), service),
            );
            drive(connection, closing, http1::Connection::graceful_shutdown).await;
        }
    }
}

/// Runs a connection to its end, or until `closing` and a little longer. How it broke is the client's to report.
/// It is boxed, as each future that passed it on would otherwise keep room for a copy.
async fn drive<C: Future>(mut connection: Pin<Box<C>>, closing: impl Future, close: fn(Pin<&mut C>)) {
    tokio::select! {
        _ = &mut connection => return,
        _ = closing => close(connection.as_mut()),
    }
    let _ = timeout(CLOSING_TIME, connection).await;
}
