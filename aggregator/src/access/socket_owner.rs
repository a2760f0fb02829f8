//! Asks the kernel who owns the other end of a TCP connection within this machine, as sock_diag(7) describes.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::fd::AsRawFd,
};

use nix::{
    libc,
    sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType},
    unistd::Uid,
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u8 = 10;
/// `nlmsghdr`, then `inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 16 + 56;
/// Offsets in the answer, which is `nlmsghdr`, then `inet_diag_msg` or an error's number.
const TYPE: usize = 4;
const ERROR: usize = 16;
const STATE: usize = 17;
const UID: usize = 80;
const INODE: usize = 84;

/// The user who made the socket at `client` that is connected to `server`, if a process still holds it.
pub fn socket_owner(client: SocketAddr, server: SocketAddr) -> io::Result<Option<Uid>> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let kernel = socket::socket(AddressFamily::Netlink, SockType::Datagram, flags, SockProtocol::NetlinkSockDiag)?;
    // The answer is queued before `send` returns.
    socket::send(kernel.as_raw_fd(), &request(client, server), MsgFlags::empty())?;
    let mut answer = [0; 512];
    socket::recv(kernel.as_raw_fd(), &mut answer, MsgFlags::empty())?;

    let word = |at: usize| [answer[at], answer[at + 1], answer[at + 2], answer[at + 3]];
    if answer[TYPE..][..2] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return match -i32::from_ne_bytes(word(ERROR)) {
            libc::ENOENT => Ok(None),
            error => Err(io::Error::from_raw_os_error(error)),
        };
    }
    // A closed socket has no inode and is reported as root's. With no such connection, a listener on its port answers.
    let is_held = word(INODE) != [0; 4] && answer[STATE] != TCP_LISTEN;
    Ok(is_held.then(|| Uid::from_raw(u32::from_ne_bytes(word(UID)))))
}

fn request(client: SocketAddr, server: SocketAddr) -> Vec<u8> {
    let family = if client.ip().to_canonical().is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let address = |address: SocketAddr| match address.ip().to_canonical() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let (sequence_and_port, every_state, any_interface, no_cookie) = ([0; 8], [0xff; 4], [0; 4], [0xff; 8]);
    [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence_and_port,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &every_state,
        &client.port().to_be_bytes(),
        &server.port().to_be_bytes(),
        &address(client),
        &address(server),
        &any_interface,
        &no_cookie,
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_has_an_owner_until_it_is_closed() {
        let pairs = [
            ("127.0.0.1", "127.0.0.1"),
            ("::1", "::1"),
            ("::ffff:127.0.0.1", "127.0.0.1"),
            ("127.0.0.1", "::ffff:127.0.0.1"),
        ];
        for (bound, dialled) in pairs {
            let listener = TcpListener::bind((bound, 0)).unwrap();
            let client = TcpStream::connect((dialled, listener.local_addr().unwrap().port())).unwrap();
            let (accepted, peer) = listener.accept().unwrap();
            let owner = || socket_owner(peer, accepted.local_addr().unwrap()).unwrap();
            assert_eq!(owner(), Some(Uid::effective()), "{dialled} to {bound}");
            drop(client);
            assert_eq!(owner(), None, "{dialled} to {bound}");
        }
    }

    #[test]
    fn a_listener_does_not_answer_for_a_connection_that_used_its_port() {
        let [first, second] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        assert_eq!(socket_owner(first.local_addr().unwrap(), second.local_addr().unwrap()).unwrap(), None);
    }
}
