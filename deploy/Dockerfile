# Build from the repository's root: docker build -f deploy/Dockerfile -t vo-qsel .
FROM python:3.11.9-slim-bookworm

# Code that is compiled on first use goes in the volume, so that a new container need not compile it again.
ENV VO_QSEL_HOME=/data \
    VO_QSEL_CONFIG=/etc/vo-qsel.toml \
    XDG_CACHE_HOME=/data/compiled \
    PYTHONUNBUFFERED=1

WORKDIR /source
COPY deploy/requirements.txt ./
RUN pip install --no-cache-dir --no-deps --requirement requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY tap_schema tap_schema
COPY vo_qsel vo_qsel
RUN pip install --no-cache-dir --no-deps --no-build-isolation . \
    && pip check \
    && useradd --uid 10001 --create-home qsel \
    && install -d -o qsel -g qsel /data
COPY deploy/vo-qsel.toml /etc/vo-qsel.toml

USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as u; assert b'>true<' in u.urlopen('http://127.0.0.1:8080/tap/availability').read()"]
CMD ["vo-qsel", "serve", "--host", "0.0.0.0", "--port", "8080"]
