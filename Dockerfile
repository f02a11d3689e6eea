# 'make image' makes the same image with no engine.

FROM rust:1-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libgssapi-krb5-2 && rustup target add wasm32-unknown-unknown
WORKDIR /src
COPY . .
RUN make build && scripts/image-root target/release/ferrule /image

FROM scratch
COPY --from=build /image/ /
USER 10001:10001
ENV PATH=/usr/bin FERRULE_IMAGE_PLUGINS=/usr/lib/ferrule/plugins
WORKDIR /var/lib/ferrule
VOLUME /var/lib/ferrule
EXPOSE 8083
ENTRYPOINT ["/usr/bin/ferrule"]
CMD ["run"]
