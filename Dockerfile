FROM rust:1.95-slim-bookworm AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends build-essential libssl-dev pkg-config protobuf-compiler zlib1g-dev
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked --package gamay && cp target/release/gamay /gamay

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home --home-dir /var/lib/gamay gamay
COPY --from=build /gamay /usr/local/bin/gamay
USER 10001
# A published port cannot reach the container's loopback. So Gamay needs GAMAY_CREDENTIALS or GAMAY_OPEN to start.
ENV GAMAY_DATA_DIR=/var/lib/gamay GAMAY_HTTP=0.0.0.0:9000 GAMAY_GRPC=0.0.0.0:8090
VOLUME /var/lib/gamay
EXPOSE 9000 8090
ENTRYPOINT ["gamay"]
CMD ["serve"]
