# A policy server, a learner and one robot's agent. deploy/README.md explains it.
# PROJECT is a folder with a config.yaml, MODEL is its base, and RUN names the run.
name: smoothrl

x-service: &service
  image: smoothrl
  pull_policy: build
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment: {SMOOTHRL_TOKEN_FILE: /run/secrets/token, SMOOTHRL_NO_TLS: "1"}
  secrets: [token]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 90s

x-project: &project
  type: bind
  source: ${PROJECT:-../examples/reach}
  target: /work/project
  read_only: true

x-health: &health
  interval: 15s
  timeout: 15s
  start_period: 10m

services:
  server:
    <<: *service
    image: smoothrl-server
    command: serve --model "${MODEL:-reach:Policy}" --host 0.0.0.0 --no-tls python_path=[project]
    volumes: [*project, "models:/home/smoothrl/.cache"]
    restart: unless-stopped
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

  learner:
    <<: *service
    command: >-
      train --config project/config.yaml --out "runs/${RUN:-train}" --auto-resume
      async.rollout_workers=0 control.host=0.0.0.0 control.port=8001 control.no_tls=true
    volumes: [*project, "runs:/work/runs"]
    ports: ["127.0.0.1:8001:8001"]
    restart: on-failure:5
    healthcheck:
      <<: *health
      test: [CMD, smoothrl, status, "http://127.0.0.1:8001"]

  # It opens no port to check, and is never restarted, so that no robot starts to move by itself.
  agent:
    <<: *service
    image: smoothrl-agent
    build: {context: .., dockerfile: deploy/agent.Dockerfile}
    command: >-
      agent --config project/config.yaml --name robot
      --learner ws://learner:8001 --inference-url ws://server:8000
    volumes: [*project, "spool:/work/runs"]
    restart: "no"
    depends_on:
      server: {condition: service_healthy}
      learner: {condition: service_healthy}

secrets:
  token: {environment: SMOOTHRL_TOKEN}

volumes:
  models:
  runs:
  spool:
