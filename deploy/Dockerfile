# The learner, the policy server and Ray's nodes. From the repository's root:
#   docker build --file deploy/Dockerfile --tag smoothrl .
FROM python:3.11-slim-bookworm

# tini passes signals on and reaps orphans. OSMesa renders MuJoCo without a screen.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libosmesa6 tini \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --create-home smoothrl \
    && install --directory --owner 10001 --group 10001 /work /work/runs /home/smoothrl/.cache

ARG EXTRAS=ray,serve,vision
WORKDIR /opt/smoothrl
COPY LICENSE README.md constraints.txt pyproject.toml ./
COPY src src
RUN pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"
COPY deploy/ray-node.sh /usr/local/bin/

ENV PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /work
VOLUME /work/runs
EXPOSE 8000 8001
ENTRYPOINT ["tini", "--", "smoothrl"]
CMD ["--help"]
