//! The check that stands before every RPC and every route.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    Router,
    body::{Body, Bytes},
    http::{HeaderMap, Request, StatusCode, Version, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{
    body::{Frame, Incoming, SizeHint},
    service::Service,
};
use hyper_util::service::TowerToHyperService;
use tonic::{Code, Status};

use super::{Access, Caller, caller::Peer, policy::is_loopback, rights::Requirement, tokens::TokenHash};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Protocol {
    Grpc,
    Http,
}

impl Protocol {
    fn refusal(self, status: Status) -> Response {
        if self == Self::Grpc {
            return status.into_http();
        }
        let text = format!("Refused: {}.\n", status.message());
        match status.code() {
            Code::Unauthenticated => {
                let text = text + "In a browser, give any user name, and a token as the password.\n";
                (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, r#"Basic realm="Faultline""#)], text)
                    .into_response()
            }
            Code::FailedPrecondition => (StatusCode::BAD_REQUEST, text).into_response(),
            Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, text).into_response(),
            _ => (StatusCode::FORBIDDEN, text).into_response(),
        }
    }
}

/// One port's handlers, which can be reached only through [`Self::handle`].
pub struct Guard {
    pub protocol: Protocol,
    pub access: Access,
    handlers: TowerToHyperService<Router>,
}

impl Guard {
    pub fn new(protocol: Protocol, access: Access, handlers: Router) -> Self {
        // Giving it its state now saves building each route again for every request.
        Self { protocol, access, handlers: TowerToHyperService::new(handlers.with_state(())) }
    }

    pub async fn handle(&self, peer: Arc<Peer>, mut request: Request<Incoming>) -> Response {
        if self.protocol == Protocol::Http && request.version() == Version::HTTP_2 {
            let why = "this is the dashboard's port; the gRPC port is 7440 by default";
            return Status::failed_precondition(why).into_http();
        }
        let need = match self.protocol {
            Protocol::Grpc => Requirement::of_call(request.uri().path()),
            Protocol::Http => Requirement::of_page(request.method(), request.uri().path()),
        };
        if self.may_be_rebound(&peer, request.headers()) {
            let why = "this dashboard answers to localhost only; add other names to allowed_hosts under [access]";
            return self.protocol.refusal(Status::permission_denied(why));
        }
        let token = request.headers_mut().remove(header::AUTHORIZATION).map(|value| token_in(value.as_bytes()));
        let caller = Caller::new(self.access.clone(), peer, token);
        if let Err(status) = caller.check(need, None) {
            return self.protocol.refusal(status);
        }
        request.extensions_mut().insert(caller.clone());
        let Ok(response) = self.handlers.call(request).await;
        response.map(|body| Body::new(WhileAllowed { body, caller, need, protocol: self.protocol }))
    }

    /// A web page can point its own name at 127.0.0.1, and then read an open dashboard as its own.
    /// It cannot do so to the gRPC port, since browsers speak no HTTP/2 without TLS.
    fn may_be_rebound(&self, peer: &Peer, headers: &HeaderMap) -> bool {
        let policy = self.access.policy();
        let is_open = self.protocol == Protocol::Http && !policy.authenticates() && is_loopback(peer.listener);
        is_open
            && headers
                .get_all(header::HOST)
                .iter()
                .any(|host| !host.to_str().is_ok_and(|host| policy.allows_host(host)))
    }
}

/// The token in an `Authorization` header: a bearer's, or Basic's password, which is what a browser can send.
/// Anything else is an unknown token.
fn token_in(header: &[u8]) -> TokenHash {
    let (scheme, value) = str::from_utf8(header).ok().and_then(|text| text.split_once(' ')).unwrap_or_default();
    let token = if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(value.trim()).unwrap_or_default();
        pair.splitn(2, |byte| *byte == b':').nth(1).unwrap_or_default().to_vec()
    } else if scheme.eq_ignore_ascii_case("bearer") {
        value.into()
    } else {
        header.into()
    };
    TokenHash::of(token.trim_ascii())
}

/// A response that ends, before its next piece, once its caller's credential no longer holds.
struct WhileAllowed {
    body: Body,
    caller: Caller,
    need: Requirement,
    protocol: Protocol,
}

impl hyper::body::Body for WhileAllowed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let is_data = matches!(&frame, Some(Ok(frame)) if frame.is_data());
        let Some(Err(status)) = is_data.then(|| self.caller.check(self.need, None)) else { return Poll::Ready(frame) };
        self.body = Body::empty();
        let mut trailers = HeaderMap::new();
        Poll::Ready(Some(match status.add_header(&mut trailers) {
            Ok(()) if self.protocol == Protocol::Grpc => Ok(Frame::trailers(trailers)),
            _ => Err(axum::Error::new(status)),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_comes_as_a_bearer_or_as_a_password() {
        let token = TokenHash::of(b"flt_a:b");
        for header in ["Bearer flt_a:b", "bearer  flt_a:b ", &format!("Basic {}", BASE64_STANDARD.encode("me:flt_a:b"))]
        {
            assert_eq!(token_in(header.as_bytes()), token, "{header}");
        }
        for header in ["", "Basic flt_a:b", "Digest flt_a:b"] {
            assert_ne!(token_in(header.as_bytes()), token, "{header}");
        }
    }
}
