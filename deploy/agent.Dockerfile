# A robot's agent, without PyTorch or MuJoCo. From the repository's root:
#   docker build --file deploy/agent.Dockerfile --tag smoothrl-agent .
FROM python:3.11-slim-bookworm

# tini passes signals on and reaps orphans.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --create-home smoothrl \
    && install --directory --owner 10001 --group 10001 /work /work/runs

WORKDIR /opt/smoothrl
COPY constraints.txt requirements-robot.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt --requirement requirements-robot.txt
COPY LICENSE README.md pyproject.toml ./
COPY src src
RUN pip install --no-cache-dir --no-deps .

ENV PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /work
VOLUME /work/runs
ENTRYPOINT ["tini", "--", "smoothrl"]
CMD ["agent", "--help"]
