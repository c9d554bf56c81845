"""Jobs on two nodes: network namespaces with their own host names, joined by a virtual cable and to nothing else."""

import os
import shutil
import signal
import subprocess
import textwrap
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from support import ranks

pytestmark = ranks.needs_mpi
NETWORK = "10.213.77"


def command(*words):
    return subprocess.run(words, capture_output=True, text=True, timeout=20, check=True).stdout


def processes_on(node):
    return [int(word) for word in command("ip", "netns", "pids", node).split()]


def remove(node):
    try:
        for process in processes_on(node):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
    finally:
        command("ip", "netns", "delete", node)


@pytest.fixture
def nodes():
    if missing := [tool for tool in ("ip", "unshare", "hostname") if not shutil.which(tool)]:
        pytest.skip(f"two nodes need the command {missing[0]}")
    if "(Open MPI) 5" not in command(ranks.MPIEXEC, "--version"):
        pytest.skip("two nodes are started with the options of Open MPI 5")
    names = [f"towpath-{uuid.uuid4().hex[:12]}" for _ in range(2)]
    with ExitStack() as cleanup:
        try:
            for name in names:
                command("ip", "netns", "add", name)
                cleanup.callback(remove, name)
            command(
                "ip", "-n", names[0], "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", names[1]
            )
            for number, name in enumerate(names, 1):
                command("ip", "-n", name, "address", "add", f"{NETWORK}.{number}/24", "dev", "cable")
                for link in ("lo", "cable"):
                    command("ip", "-n", name, "link", "set", link, "up")
                command("ip", "netns", "exec", name, "unshare", "--uts", "hostname", "node")
        except subprocess.SubprocessError as error:
            pytest.skip(
                f"network namespaces cannot be made here: {str(getattr(error, 'stderr', None) or error).strip()}"
            )
        yield names


def launcher(nodes, folder, each):
    """mpiexec on the first node. It reaches the second by a script that stands in for ssh."""
    agent = folder / "agent"
    agent.write_text(
        "#!/bin/sh\n"
        'while [ "${1#-}" != "$1" ]; do shift; done; shift\n'
        f'exec ip netns exec {nodes[1]} unshare --uts sh -c "hostname nodeb; $*"\n'
    )
    agent.chmod(0o755)
    return [
        *("ip", "netns", "exec", nodes[0], "unshare", "--uts", "sh", "-c", 'hostname nodea; exec "$@"', "-"),
        *(ranks.MPIEXEC, "--prtemca", "plm_ssh_agent", agent, "--prtemca", "prte_if_include", f"{NETWORK}.0/24"),
        *("--map-by", f"ppr:{each}:node:oversubscribe"),
        *("--mca", "btl_tcp_if_include", f"{NETWORK}.0/24", "-H", f"{NETWORK}.1:{each},{NETWORK}.2:{each}"),
    ]


def run_on(nodes, folder, each, *arguments):
    """Returns when the job has left nothing running on either node."""
    variables = {
        "OMPI_MCA_btl": "self,sm,tcp",
        "TOWPATH_DEVICE": "sim",
        "TOWPATH_MPI_PATH": "",
        "TOWPATH_MPI_MAILBOX": "1",
    }
    result = ranks.run(2 * each, *arguments, launcher=launcher(nodes, folder, each), **variables)
    deadline = time.monotonic() + 30
    while any(map(processes_on, nodes)):
        assert time.monotonic() < deadline, "the job left processes behind"
        time.sleep(0.1)
    return result


def test_messages_and_solvers_cross_nodes_and_a_killed_rank_ends_the_job(nodes, tmp_path):
    result = run_on(nodes, tmp_path, 2, Path(__file__).with_name("two_nodes.py"))
    assert "passed check_a_block_product" in result.stdout, result.stdout + result.stderr
    assert result.returncode != 0 and "passed check_a_rank_dies" not in result.stdout


def test_an_exception_on_the_other_node_ends_the_job(nodes, tmp_path):
    program = f"""
        import socket, sys
        from towpath import mpi

        comm = mpi.Comm()
        if comm.rank == 1:
            sys.stderr = open({str(tmp_path / "errors")!r}, "w")
            raise KeyError(socket.gethostname())
        comm.Recv(bytearray(1), 1)
    """
    (script := tmp_path / "script.py").write_text(textwrap.dedent(program))
    result = run_on(nodes, tmp_path, 1, script)
    assert result.returncode != 0 and "KeyError: 'nodeb'" in (tmp_path / "errors").read_text(), result.stderr
