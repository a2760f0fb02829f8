//! A network between a client and its server, which can fail.

use std::sync::Arc;

use tokio::{
    io::{self, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::AbortHandle,
};

use super::block_on;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Link {
    Whole,
    /// Connections are closed.
    Cut,
    /// Batches get through on the connections already made, and their acknowledgements do not.
    OneWay,
    /// The connections already made stay open, and carry nothing ever again.
    HalfOpen,
}

pub struct Proxy {
    pub url: String,
    link: Arc<watch::Sender<Link>>,
    server: AbortHandle,
}

impl Proxy {
    pub fn start(server_url: &str) -> Self {
        let target = server_url.trim_start_matches("http://").to_owned();
        let link = Arc::new(watch::Sender::new(Link::Whole));
        let changes = link.clone();
        block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let server = tokio::spawn(async move {
                while let Ok((agent, _)) = listener.accept().await {
                    tokio::spawn(carry(agent, target.clone(), changes.subscribe()));
                }
            });
            Self { url, link, server: server.abort_handle() }
        })
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn carry(mut agent: TcpStream, target: String, mut link: watch::Receiver<Link>) -> io::Result<()> {
    if *link.borrow_and_update() == Link::Cut {
        return agent.shutdown().await;
    }
    let mut server = TcpStream::connect(target).await?;
    agent.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_agent, mut to_agent), (mut from_server, mut to_server)) = (agent.split(), server.split());
    {
        let mut onward = std::pin::pin!(io::copy(&mut from_agent, &mut to_server));
        tokio::select! {
            _ = &mut onward => return Ok(()),
            _ = io::copy(&mut from_server, &mut to_agent) => return Ok(()),
            _ = link.changed() => {}
        }
        let state = *link.borrow_and_update();
        match state {
            Link::Whole | Link::Cut => return Ok(()),
            Link::OneWay => tokio::select! { _ = onward => return Ok(()), _ = link.changed() => return Ok(()) },
            Link::HalfOpen => {}
        }
    }
    io::copy(&mut from_agent, &mut io::sink()).await.map(drop)
}
