FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libssl-dev pkg-config zlib1g-dev
WORKDIR /src
COPY . .
# Without `oncebox guard`, which is for AI agents and no part of the consumer.
RUN cargo build --release --locked --no-default-features --features aws --bin oncebox

# A stage of its own, because an example turns on the test-only features of the dev-dependencies.
FROM build AS build-receiver
RUN cargo build --release --locked --example receiver

FROM debian:bookworm-slim AS base
# curl is for health checks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 oncebox \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/oncebox --create-home oncebox
USER 10001:10001

FROM base AS receiver
COPY --from=build-receiver /src/target/release/examples/receiver /usr/local/bin/receiver
EXPOSE 8080
ENTRYPOINT ["receiver", "0.0.0.0:8080"]

# The last stage is what a plain `docker build` makes.
FROM base AS oncebox
COPY --from=build /src/target/release/oncebox /usr/local/bin/oncebox
WORKDIR /etc/oncebox
VOLUME /var/lib/oncebox
EXPOSE 8686
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:8686/healthz"]
ENV ONCEBOX_CONFIG=/etc/oncebox/oncebox.yaml
ENTRYPOINT ["oncebox"]
CMD ["run"]
