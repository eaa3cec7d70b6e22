"""Tuning through a real sshd and a real Ray cluster, both started here on 127.0.0.1."""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import pytest

import tenon
from support.edge import need
from support.tuning import LOOPBACK, dense_model, layered_model, listening_addresses, trials, wait_for
from tenon.backends import cache

pytestmark = pytest.mark.system

# `ray start` refuses to add a node to a cluster that is bound to 127.0.0.1.
TWO_NODES = """
import time
from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
worker = cluster.add_node(**node)
print("ready", cluster.address, worker.all_processes["raylet"][0].process.pid, flush=True)
time.sleep(600)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def session_members(leader):
    def session(path):
        with contextlib.suppress(OSError):
            return os.getsid(int(path.name))

    return [int(path.name) for path in Path("/proc").glob("[0-9]*") if session(path) == leader.pid]


def kill_session(leader):
    for pid in session_members(leader):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    leader.wait()


@contextlib.contextmanager
def started(command, **options):
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        yield process
    finally:
        kill_session(process)


@pytest.fixture
def device(tmp_path, monkeypatch):
    """Its sessions find only a shell and a few small tools, and keep their files in tmp_path/remote."""
    sshd = shutil.which("sshd", path="/usr/sbin:/usr/bin:/sbin") or pytest.skip("needs OpenSSH's server")
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    for folder in ("remote", "bin"):
        (tmp_path / folder).mkdir()
    for tool in ("sh", "cat", "chmod", "mktemp", "rm", "uname"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    port = free_port()
    settings = [
        f"ListenAddress 127.0.0.1:{port}",
        f"HostKey {tmp_path}/host",
        f"AuthorizedKeysFile {tmp_path}/user.pub",
    ]
    settings += ["PidFile none", "StrictModes no", "PasswordAuthentication no", "KbdInteractiveAuthentication no"]
    settings += [f"UsePAM {'yes' if os.geteuid() == 0 else 'no'}", "PermitUserRC no"]
    settings += [f'ForceCommand PATH={tmp_path}/bin TMPDIR={tmp_path}/remote sh -c "$SSH_ORIGINAL_COMMAND"']
    (tmp_path / "config").write_text("\n".join(settings))
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    client = ["ssh", "-F", "none", "-i", f"{tmp_path}/user", "-oIdentitiesOnly=yes"]
    monkeypatch.setenv("TENON_SSH", shlex.join([*client, f"-oUserKnownHostsFile={tmp_path}/known"]))
    with started([sshd, "-D", "-e", "-f", tmp_path / "config"]) as server:
        wait_for(lambda: answers(port), 20)
        assert listening_addresses([server.pid]) <= LOOPBACK
        yield f"ssh://127.0.0.1:{port}"


def test_a_device_measures_webassembly_once_it_has_node(tmp_path, device):
    with pytest.raises(tenon.TargetError, match=f"{device} has no `node`"):
        tenon.tune(dense_model(64), tmp_path / "r.jsonl", 1, target="wasm32", device=device)
    (tmp_path / "bin" / "node").symlink_to(need("node"))
    tuning = tenon.tune(dense_model(64), tmp_path / "r.jsonl", 1, target="wasm32", device=device)
    assert (tuning.target, tuning.failures, tuning.trials > 0) == ("wasm32", {}, True)


def test_a_device_measures_with_only_a_shell(tmp_path, device):
    most_files = []
    tuning = tenon.tune(
        dense_model(64),
        tmp_path / "r.jsonl",
        15,
        device=device,
        watch=lambda tuning: most_files.append(len(list(tmp_path.glob("remote/*/*")))),
    )
    assert not tuning.failures
    assert any(trial.ratio for trial in trials(tmp_path / "r.jsonl"))
    assert max(most_files) > 4
    wait_for(lambda: not list(tmp_path.glob("remote/*")), 10)


def test_a_device_that_refuses_or_does_not_fit_is_an_error(tmp_path, device):
    other = "aarch64" if os.uname().machine == "x86_64" else "x86-64-v3"
    with pytest.raises(tenon.TargetError, match=f"cannot run {other} code"):
        tenon.tune(dense_model(64), tmp_path / "r.jsonl", device=device, target=other)
    with pytest.raises(tenon.TargetError, match="Connection refused"):
        tenon.tune(dense_model(64), tmp_path / "r.jsonl", device=f"ssh://127.0.0.1:{free_port()}")
    (tmp_path / "user.pub").write_text("")
    with pytest.raises(tenon.TargetError, match="Permission denied"):
        tenon.tune(dense_model(64), tmp_path / "r.jsonl", device=device)
    assert not (tmp_path / "r.jsonl").exists()


@pytest.fixture
def cluster(tmp_path):
    """The address, the environment, and the process of the node that is not the head."""
    pytest.importorskip("ray")
    # Without this file Ray asks the clouds' metadata servers where it runs, even with its reporting off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "TENON_CACHE_DIR": str(cache.folder()),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Otherwise Ray replaces 127.0.0.1 with a public address.
        "RAY_AUTH_MODE": "token",
    }
    # The folder's name is short, since it holds sockets.
    with tempfile.TemporaryDirectory(prefix="r") as folder:
        command, environment["RAY_TMPDIR"] = [sys.executable, "-c", TWO_NODES], folder
        with started(command, env=environment, stdout=subprocess.PIPE, text=True) as nodes:
            _, address, worker = next(line for line in nodes.stdout if line.startswith("ready ")).split()
            assert address.startswith("127.0.0.1:")
            assert listening_addresses(session_members(nodes)) <= LOOPBACK
            yield address, environment, int(worker)


def test_a_cluster_goes_on_when_a_worker_is_killed(tmp_path, cluster):
    address, environment, worker = cluster
    # A kernel is with one node at a time, and a node that is given no work is never missed.
    onnx.save(layered_model([128, 144, 160, 176, 192, 208, 224]), tmp_path / "m.onnx")
    path = tmp_path / "r.jsonl"
    command = [sys.executable, "-m", "tenon", "tune", tmp_path / "m.onnx", "-o", path, "--ray", address]
    pipes = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    other = "aarch64" if os.uname().machine == "x86_64" else "x86-64-v3"
    refused = subprocess.run([*command, "--target", other], **pipes)
    assert (refused.returncode, refused.stderr.count(f"not {other}")) == (1, 2), refused.stderr

    with started([*command, "--budget", "60"], **pipes) as tuner:
        before = len(wait_for(lambda: trials(path) or (tuner.poll() is not None and [None])))
        os.kill(worker, signal.SIGKILL)
        out, errors = tuner.communicate(timeout=300)
    assert tuner.returncode == 0, errors
    assert errors.count("the node") >= 3
    assert "the others go on" in errors
    assert "dropped:" not in out
    assert len(trials(path)) > before + 4


def test_an_absent_cluster_is_a_quick_error(tmp_path):
    pytest.importorskip("ray")
    with pytest.raises(tenon.TargetError, match="cannot connect to Ray"):
        tenon.tune(dense_model(), tmp_path / "r.jsonl", ray=f"127.0.0.1:{free_port()}")
