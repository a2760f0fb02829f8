//! The Unix user behind a loopback connection, who stands in for a credential where none is set up.

use std::{ffi::CString, net::SocketAddr};

use nix::unistd::{Group, Uid, User, getgrouplist};
use tokio::{net::TcpStream, task::spawn_blocking};
use tonic::Status;

use super::socket_owner::socket_owner;

const GROUP: &str = "faultline";

pub(super) enum LocalUser {
    /// Root, the aggregator's own user, or a member of [`GROUP`].
    Trusted(String),
    Other(String),
    /// Why the kernel named nobody.
    Unknown(String),
}

impl LocalUser {
    pub async fn behind(stream: &TcpStream, client: SocketAddr) -> Self {
        match stream.local_addr().and_then(|server| socket_owner(client, server)) {
            // Once this connection is reset, its addresses can be those of someone else's.
            Ok(Some(uid)) if stream.peer_addr().is_ok() => {
                // The user database may be on the network.
                spawn_blocking(move || Self::with_id(uid))
                    .await
                    .unwrap_or_else(|error| Self::Unknown(error.to_string()))
            }
            Ok(_) => Self::Unknown("no process here holds its other end".into()),
            Err(error) => Self::Unknown(format!("sock_diag failed: {error}")),
        }
    }

    fn with_id(uid: Uid) -> Self {
        let user = User::from_uid(uid).ok().flatten();
        let is_trusted = uid.is_root() || uid == Uid::effective() || user.as_ref().and_then(is_member) == Some(true);
        let name = user.map_or_else(|| uid.to_string(), |user| user.name);
        if is_trusted { Self::Trusted(name) } else { Self::Other(name) }
    }

    /// Their name, if they are let in.
    pub fn admitted(&self) -> Result<&str, Status> {
        const TOKENS: &str = "set up tokens with `faultline credentials`";
        match self {
            Self::Trusted(name) => Ok(name),
            Self::Other(name) => Err(Status::permission_denied(format!(
                "the user {name} is not root, the aggregator's own user or in the group {GROUP}; \
                 have root run `groupadd -f {GROUP} && usermod -aG {GROUP} {name}`, or {TOKENS}"
            ))),
            Self::Unknown(why) => Err(Status::permission_denied(format!(
                "the kernel does not say which user made this connection ({why}); {TOKENS}"
            ))),
        }
    }
}

fn is_member(user: &User) -> Option<bool> {
    let group = Group::from_name(GROUP).ok()??;
    Some(getgrouplist(&CString::new(user.name.as_str()).ok()?, user.gid).ok()?.contains(&group.gid))
}
