FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

# It keeps a shell and has no entry point, so that CI jobs can run their scripts in it.
FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates git && rm -rf /var/lib/apt/lists/*
COPY --from=build /installed/bin/stopsell /usr/local/bin/
COPY LICENSE docs/font-licence.txt /usr/share/doc/stopsell/
CMD ["stopsell", "--help"]
