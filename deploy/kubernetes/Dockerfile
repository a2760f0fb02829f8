# From the repository's root:
#   docker build -f deploy/kubernetes/Dockerfile --target agent      -t REGISTRY/faultline-agent:0.1.0 .
#   docker build -f deploy/kubernetes/Dockerfile --target aggregator -t REGISTRY/faultline-aggregator:0.1.0 .
# To take ready-made files instead, add --build-context binary=DIR for DIR/faultline, or engine=DIR for DIR/libchdb.so.

# Its libsystemd reads the hosts' journals, so it should be no older than their systemd.
ARG BASE=debian:trixie-slim

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM scratch AS binary
COPY --from=build /source/target/release/faultline /

FROM build AS fetch
RUN install -Dm644 "$(target/release/faultline engine fetch)" /engine/libchdb.so

FROM scratch AS engine
COPY --from=fetch /engine/libchdb.so /

FROM $BASE AS base
# hadolint ignore=DL3008
RUN dpkg -s ca-certificates libsystemd0 >/dev/null 2>&1 || { apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libsystemd0 \
 && rm -rf /var/lib/apt/lists/*; }
COPY --from=binary /faultline /usr/bin/faultline
USER 65532:65532
ENTRYPOINT ["/usr/bin/faultline"]

FROM base AS aggregator
COPY --from=engine /libchdb.so /usr/lib/faultline/libchdb.so
EXPOSE 7440 7441
CMD ["serve", "--config", "/etc/faultline/aggregator.toml", "--no-download"]

# The helper, the probe and the controller run from this one too.
FROM base AS agent
CMD ["agent", "--config", "/etc/faultline/agent.toml"]
