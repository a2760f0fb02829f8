//! Turns a failed RPC into one line.

use std::{error::Error, io, iter::successors};

use tonic::{Code, Status};

use super::{Credentials, address::Address};

pub(super) fn explain(status: &Status, address: &Address, credentials: &Credentials) -> String {
    // Only a status made on this side, from a broken transport, has a source.
    if let Some(cause) = status.source() {
        return explain_transport(cause, address);
    }
    let message = status.message();
    match status.code() {
        Code::Unauthenticated if !credentials.has_token() && credentials.cert_file.is_none() => {
            format!("{address} needs a credential; give --token-file or FAULTLINE_TOKEN")
        }
        Code::Unauthenticated => format!("{address} refused the credential: {message}"),
        _ if message.contains("status code 413") || message.contains("413 Payload Too Large") => {
            format!("a proxy at {address} refused the request as too large; let it take 1 MiB")
        }
        Code::Unimplemented if message.is_empty() || message.contains("HTTP status") => not_an_aggregator(address),
        Code::Unimplemented => format!("{address} does not know this request; is it an older version? ({message})"),
        Code::Internal | Code::Unknown if message.contains("HTTP status") || message.contains("compression flag") => {
            not_an_aggregator(address)
        }
        code if message.is_empty() => format!("{address}: {}", code.description()),
        _ => message.to_owned(),
    }
}

fn not_an_aggregator(address: &Address) -> String {
    format!("{address} is not the gRPC port of an aggregator, which is 7440 by default")
}

fn explain_transport(error: &(dyn Error + 'static), address: &Address) -> String {
    let kind = chain(error).filter_map(|error| error.downcast_ref::<io::Error>()).last().map(io::Error::kind);
    let cause = root_cause(error);
    // The TLS and HTTP/2 errors arrive boxed, from crates that this one does not otherwise need.
    let says = |words: &str| chain(error).any(|error| error.to_string().contains(words));
    if kind == Some(io::ErrorKind::ConnectionRefused) {
        format!("nothing is listening at {address}; start `faultline serve`, or name the aggregator with --server")
    } else if says("dns error") {
        format!("cannot resolve {}: {cause}", address.host())
    } else if says("UnknownIssuer") || says("BadSignature") {
        format!("the certificate of {address} comes from an unknown authority; name the right one with --ca-file")
    } else if says("invalid peer certificate") {
        format!("the certificate of {address} was not accepted: {}", cause.replace("invalid peer certificate: ", ""))
    } else if says("HTTP/2 was not negotiated") || says("NoApplicationProtocol") {
        not_an_aggregator(address)
    } else if says("received fatal alert") {
        format!("{address} refused the TLS handshake: {}", cause.replace("received fatal alert: ", ""))
    } else if says("corrupt message") || says("tls handshake eof") {
        format!("{address} did not answer in TLS; if it has none, use http://")
    } else if kind == Some(io::ErrorKind::TimedOut) || says("timed out") || says("timeout") {
        format!("{address} did not answer in time")
    } else if says("connect error") {
        format!("cannot reach {address}: {cause}")
    } else if !address.is_tls() && (says("FRAME_SIZE") || says("invalid size")) {
        format!("{address} does not speak plain gRPC; if it has TLS use https://, and check that it is the gRPC port")
    } else if kind == Some(io::ErrorKind::BrokenPipe) {
        format!("the connection to {address} was closed, or stopped answering")
    } else {
        format!("the connection to {address} broke: {cause}")
    }
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |error| (*error).source())
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    chain(error).last().unwrap_or(error).to_string()
}
