"""deploy/ under each platform's own tools, and its commands outside a container: make test-cluster

A machine or a container is a network namespace with no route out, and with mounts of its own.
"""

import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from deploy_files import DEPLOY, IMAGES, instructions, last, manifests, pod
from helpers import ROOT, wait_until
from network import Host, certificate
from smoothrl.storage.run_folder import RunFolder

pytestmark = pytest.mark.cluster

_PATIENCE_SEC = 240


def need(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"{missing[0]} is not installed")


def output(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Machine:
    """`work` stands for the image's /work, and `secrets` for /run/secrets."""

    def __init__(self, host, name, address):
        self.host, self.name, self.address = host, name, address
        self.work, self.secrets = Path("work").resolve(), Path(name, "secrets").resolve()
        self.secrets.mkdir(parents=True)
        self.mounts, self.user = {}, None
        own = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
        path = os.pathsep.join([str(DEPLOY), str(Path(sys.executable).parent), own["PATH"]])
        self.variables = own | {"PATH": path, "HOME": str(self.secrets.parent)}

    def be(self, user):
        """This user writes only where it may, and reads this machine's Python wherever that is."""
        self.user = user
        shutil.chown(self.secrets.parent, user)

    def mount(self, source, target):
        """A volume, which at first is empty and belongs to the image's user."""
        if not (source := Path(source).resolve()).exists():
            source.mkdir()
            shutil.chown(source, self.user)
        self.mounts[self.work / Path(target).relative_to("/work")] = source

    def command(self, words):
        steps = [f"hostname {self.name}", "mount -t tmpfs none /run", "mkdir /run/secrets"]
        mounts = {"/etc/hosts": Path("hosts").resolve(), "/run/secrets": self.secrets}
        for target, source in (mounts | self.mounts).items():
            if target in self.mounts:
                target.mkdir(parents=True, exist_ok=True)
            steps.append(shlex.join(["mount", "--bind", str(source), str(target)]))
        script = "; ".join([*steps, f"cd {shlex.quote(str(self.work))}", 'exec "$@"'])
        reads = "--inh-caps +dac_read_search --ambient-caps +dac_read_search"
        as_user = f"setpriv --reuid {self.user} --regid {self.user} --clear-groups {reads}".split()
        inside = [*(as_user if self.user else ()), *map(str, words)]
        return [*self.host.prefix, "unshare", "--uts", "sh", "-ec", script, "sh", *inside]

    def start(self, *words):
        with Path(f"{self.name}.log").open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(self.command(words), env=self.variables, **streams)

    def ask(self, *words):
        return output(*self.command(words), env=self.variables)

    def passes(self, *words):
        options = {"env": self.variables, "capture_output": True}
        return subprocess.run(self.command(words), **options).returncode == 0


@pytest.fixture
def network():
    """Makes machines with these names, on one switch."""
    need("ip", "unshare", "setpriv")
    if os.geteuid():
        pytest.skip("network namespaces take root")
    with ExitStack() as stack:

        def make(*names):
            switch, machines = stack.enter_context(Host("switch")), []
            switch.sh("ip link add switch up type bridge")
            # Ray's sockets are in it, so its path must be short.
            os.chmod(short := stack.enter_context(tempfile.TemporaryDirectory()), 0o777)
            for i, name in enumerate(names, 1):
                host = stack.enter_context(Host(f"machine{i}"))
                switch.sh(f"ip link add port{i} type veth peer name eth0 netns {host.name}")
                switch.sh(f"ip link set port{i} master switch up")
                host.sh(f"ip address add 10.77.0.{i}/24 dev eth0")
                host.sh("ip link set eth0 up")
                machines.append(Machine(host, name, f"10.77.0.{i}"))
                machines[-1].variables["RAY_TMPDIR"] = short
                os.chmod(own := stack.enter_context(tempfile.TemporaryDirectory()), 0o777)
                machines[-1].mounts[Path(short, "ray")] = Path(own)
            lines = ["127.0.0.1 localhost", *(f"{m.address} {m.name}" for m in machines)]
            Path("hosts").write_text("\n".join([*lines, ""]))
            return machines

        Path("work").mkdir()
        Path("project").mkdir()
        shutil.copy(ROOT / "examples/reach/reach.py", "project")
        config = (ROOT / "examples/reach/config.yaml").read_text()
        assert config.splitlines()[-2] == "train:"
        config += "  warmup_episodes: 4\n  episodes: 60\neval: {episodes: 4}\n"
        Path("project/config.yaml").write_text(config)
        yield make
        for log in sorted(Path().glob("*.log")):
            print(f"--- {log}\n{log.read_text()[-5000:]}")


def until_learning(run, is_running=lambda: True):
    """Until it has published three more heads."""
    count = len(list(run.path.glob("heads/v*"))) + 3
    wait_until(
        lambda: len(list(run.path.glob("heads/v*"))) >= count or not is_running(), _PATIENCE_SEC
    )
    assert is_running()


def saved(run):
    """Its recordings, once it has been pre-empted."""
    assert run.result()["status"] == "interrupted"
    newest = max(run.path.glob("checkpoints/episode-*"))
    registry = run.registry()
    assert int(newest.stem[-9:]) >= registry.load(registry.latest).episodes
    return {path: path.read_bytes() for path in run.path.glob("recordings/*/*.mcap")}


def assert_finished(run, kept):
    summary = run.result()
    assert (summary["status"], summary["final"]["trials"] >= 4) == ("done", True)
    assert summary["episodes"] >= 64
    assert all(path.read_bytes() == content for path, content in kept.items())


def test_the_scripts_and_the_container_files_pass_their_linters():
    need("shellcheck", "dockerfile-utils")
    output("shellcheck", DEPLOY / "ray-node.sh", DEPLOY / "train.sbatch")
    for image in IMAGES:
        assert not output("dockerfile-utils", "lint", DEPLOY / image).strip()
        script = [text for _, text in instructions(image, "ARG", "RUN")]
        output("shellcheck", "--shell=sh", "-", input="\n".join(script))


def install(image, flags=""):
    """An image's COPY and pip lines, in a new environment. Returns that, and what pip said."""
    folder, said = Path(image).resolve(), ""
    output(sys.executable, "-m", "venv", folder / "venv")
    variables = os.environ | {"PATH": f"{folder}/venv/bin:{os.environ['PATH']}"}
    variables.pop("PYTHONPATH", None)
    for keyword, text in instructions(image, "ARG", "COPY", "RUN"):
        *sources, target = text.split()
        if keyword == "ARG":
            variables.update([text.split("=")])
        elif keyword == "COPY" and target[0] != "/":
            output("cp", "-r", *(ROOT / name for name in sources), folder / target)
        elif text.startswith("pip"):
            said += output("sh", "-c", f"{text} {flags}", cwd=folder, env=variables)
    return folder / "venv", said


def test_the_full_images_packages_resolve():
    said = install("Dockerfile", "--dry-run")[1].splitlines()
    names = re.findall(r"(\S+)-\d\S*", next(line for line in said if "Would install" in line))
    assert {"smoothrl", "torch", "ray", "transformers"} <= set(names)


def test_the_compose_services_train_through_a_restart_of_the_learner(network):
    need("docker-compose", "tini")
    stated = os.environ | {"PROJECT": os.path.abspath("project")}
    command = ("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json")
    services = json.loads(output(*command, env=stated))["services"]
    machines, token = dict(zip(services, network(*services), strict=True)), secrets.token_hex(16)
    light, said = install("agent.Dockerfile")
    assert not re.search("torch|mujoco", said.partition("Successfully installed")[2].split("\n")[0])
    machines["agent"].variables |= {"PATH": f"{light}/bin:{os.environ['PATH']}", "PYTHONPATH": ""}

    def up(name):
        service, machine = services[name], machines[name]
        image = Path(service["build"]["dockerfile"]).name
        machine.be(int(last(image, "USER").split(":")[0]))
        machine.variables |= service["environment"]
        (machine.secrets / service["secrets"][0]["source"]).write_text(token)
        for volume in service["volumes"]:
            if volume["target"].startswith("/work/"):
                machine.mount(volume["source"], volume["target"])
        process = machine.start(*last(image, "ENTRYPOINT"), *service["command"])
        if check := service.get("healthcheck"):
            wait_until(lambda: process.poll() or machine.passes(*check["test"][1:]), _PATIENCE_SEC)
        assert process.poll() is None
        return process

    server, learner, agent = up("server"), up("learner"), up("agent")
    run = RunFolder(Path("runs/train"))
    until_learning(run, lambda: agent.poll() is None)
    learner.terminate()
    assert learner.wait(90) == 130
    kept = saved(run)
    assert not machines["learner"].passes(*services["learner"]["healthcheck"]["test"][1:])
    assert (up("learner").wait(_PATIENCE_SEC), agent.wait(90)) == (0, 0)
    assert_finished(run, kept)
    server.terminate()
    server.wait(90)
    assert not any(token in log.read_text() for log in Path().glob("*.log"))


def test_a_real_api_server_takes_the_manifests_at_the_restricted_security_level(network):
    need("etcd", "kube-apiserver", "kubectl", "openssl")
    (machine,), token = network("master"), secrets.token_hex(16)
    cert, key = certificate(Path.cwd(), "127.0.0.1")
    output("openssl", "genrsa", "-out", "work/accounts.pem", 2048)
    Path("work/users").write_text(f"{token},admin,1,system:masters\n")
    machine.start("etcd")
    server = machine.start(
        *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1"),
        *(f"--advertise-address={machine.address}", "--service-cluster-ip-range=10.78.0.0/24"),
        *(f"--tls-cert-file={cert}", f"--tls-private-key-file={key}", "--token-auth-file=users"),
        *(f"--service-account-{name}-file=accounts.pem" for name in ("key", "signing-key")),
        "--service-account-issuer=https://127.0.0.1:6443",
    )
    kubectl = ["kubectl", "--kubeconfig=/dev/null", "--server=https://127.0.0.1:6443"]
    kubectl += [f"--certificate-authority={cert}", f"--token={token}", "--warnings-as-errors"]
    strict = ("label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted")
    wait_until(lambda: server.poll() or machine.passes(*kubectl, *strict), _PATIENCE_SEC)
    apply = (*kubectl, "apply", "--validate=strict", "--filename")
    text = (DEPLOY / "kubernetes.yaml").read_text()
    for wrong in (text.replace("NonRoot: true", "NonRoot: false"), text.replace("Probe:", "Prob:")):
        Path("work/wrong.yaml").write_text(wrong)
        assert not machine.passes(*apply, "wrong.yaml", "--dry-run=server")
    assert machine.ask(*apply, DEPLOY / "kubernetes.yaml").count("created") == len(manifests())


def test_the_pods_commands_train_on_ray_through_an_eviction(network):
    need("tini")
    replicas = range(manifests()["Deployment"]["spec"]["replicas"])
    head, *workers = network("smoothrl-learner", *(f"worker{i}" for i in replicas))
    tokens = {name: secrets.token_hex(16) for name in ("token", "ray-token")}

    def start(kind, machine):
        spec = pod(kind)
        (container,), volumes = spec["containers"], {v["name"]: v for v in spec["volumes"]}
        machine.be(spec["securityContext"]["runAsUser"])
        machine.variables |= {v["name"]: v.get("value", machine.address) for v in container["env"]}
        for mount in container["volumeMounts"]:
            if secret := volumes[mount["name"]].get("secret"):
                folder = machine.secrets / Path(mount["mountPath"]).relative_to("/run/secrets")
                folder.mkdir(exist_ok=True)
                for name in [item["key"] for item in secret.get("items", ())] or tokens:
                    (folder / name).write_text(tokens[name])
            elif mount["mountPath"].startswith("/work/"):
                machine.mount(mount["name"], mount["mountPath"])
        words = [*container["command"], *container.get("args", ())]
        return machine.start(*(word.replace("$(POD_IP)", machine.address) for word in words))

    def probe(kind):
        stated = pod(kind)["containers"][0]["livenessProbe"]
        if "exec" in stated:
            return head.passes(*stated["exec"]["command"])
        address = f"{workers[0].address}/{stated['tcpSocket']['port']}"
        return head.passes("bash", "-c", f": </dev/tcp/{address}")

    nodes, learner = [start("Deployment", m) for m in workers], start("Job", head)
    run = RunFolder(Path("runs/train"))
    wait_until(lambda: run.control_file.exists() or learner.poll(), _PATIENCE_SEC)
    assert probe("Job") and probe("Deployment")
    until_learning(run, lambda: learner.poll() is None)
    learner.terminate()
    assert learner.wait(90) == 130
    kept = saved(run)
    assert re.search(r"worker-\d runs on worker\d", Path(f"{head.name}.log").read_text())
    wait_until(lambda: not probe("Deployment"), _PATIENCE_SEC)
    for node, machine in zip(nodes, workers, strict=True):  # as the kubelet then does
        node.terminate()
        node.wait(90)
        start("Deployment", machine)
    assert start("Job", head).wait(_PATIENCE_SEC) == 0
    assert_finished(run, kept)
    assert not any(t in log.read_text() for log in Path().glob("*.log") for t in tokens.values())


SLURM = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={here}/munge.socket,cred_expire=10
StateSaveLocation={here}/state
SlurmdSpoolDir={here}/spool-%n
SlurmctldPidFile={here}/slurmctld.pid
SlurmdPidFile={here}/slurmd-%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=node[1-2] CPUs=4
PartitionName=low Nodes=ALL Default=YES PriorityTier=1
PartitionName=high Nodes=ALL PriorityTier=2
"""


def test_a_real_slurm_preempts_the_job_and_it_goes_on_past_its_time_limit(network):
    need("slurmctld", "slurmd", "sbatch", "munged", "mungekey")
    nodes = first, _ = network("node1", "node2")
    here = Path(first.variables["RAY_TMPDIR"], "slurm")
    here.mkdir()
    (here / "slurm.conf").write_text(SLURM.format(here=here))
    (here / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # which needs nothing mounted
    output("mungekey", "--keyfile", here / "munge.key")
    files = [f"--{name}-file={here}/munge.{name}" for name in ("key", "pid", "seed", "log")]
    first.start("munged", "--foreground", "--force", f"--socket={here}/munge.socket", *files)
    wait_until((here / "munge.socket").exists)
    for node in nodes:
        node.variables["SLURM_CONF"] = str(here / "slurm.conf")
    first.start("slurmctld", "-D")
    for node in nodes:
        node.start("slurmd", "-D")
    Path(first.variables["HOME"], ".smoothrl-token").write_text(secrets.token_hex(16))
    Path("work/deploy").symlink_to(DEPLOY)
    wait_until(lambda: first.passes("scontrol", "ping"))

    def state():
        return re.search(r"JobState=(\w+)", first.ask("scontrol", "show", "job", job))[1]

    def is_running():
        return run.result().get("status") != "failed" and "error:" not in own_output()

    def own_output():
        text = log.read_text() if log.exists() else ""
        return re.sub(r"(?m)^(srun|slurmstepd).*", "", text)

    run, log = RunFolder(Path("work/runs/a run")), Path("job.log").resolve()
    script = ("deploy/train.sbatch", "../project/config.yaml", "runs/a run")
    job = first.ask("sbatch", "--parsable", f"--output={log}", *script).strip()
    until_learning(run, is_running)
    first.ask("sbatch", "--partition=high", "--nodes=2", "--exclusive", "--wait", "--wrap=true")
    kept = saved(run)
    assert "DUE TO PREEMPTION" in log.read_text()
    assert "runs on node2" in log.read_text()
    until_learning(run, is_running)
    first.ask("scancel", "--batch", "--signal=USR1", job)  # what --signal has Slurm send
    wait_until(lambda: state() == "PENDING", _PATIENCE_SEC)
    kept |= saved(run)
    wait_until(lambda: run.result()["status"] == "done" or not is_running(), _PATIENCE_SEC)
    wait_until(lambda: state() == "COMPLETED")
    assert_finished(run, kept)
    assert "Restarts=2" in first.ask("scontrol", "show", "job", job)
