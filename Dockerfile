# The light install, for amd64 and arm64. docs/service.md says how to use it.
FROM python:3.13-slim-trixie AS build
COPY . /source
RUN python -m venv /opt/streamsed \
    && /opt/streamsed/bin/pip install --no-cache-dir "/source[notify]"

FROM python:3.13-slim-trixie
# Debian keeps only its newest build of a package, so a pinned one would soon be gone.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libportaudio2 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --groups audio --home-dir /data --create-home streamsed
COPY --from=build /opt/streamsed /opt/streamsed
ENV PATH=/opt/streamsed/bin:$PATH XDG_DATA_HOME=/data
USER 1000
WORKDIR /data
VOLUME /data
HEALTHCHECK --interval=60s --timeout=15s --start-period=30s CMD ["streamsed", "status"]
ENTRYPOINT ["streamsed"]
CMD ["listen", "--config", "/etc/streamsed.toml"]
