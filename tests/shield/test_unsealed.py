"""Replays on machines whose system confines nothing, and behind a mock of macOS's sandbox-exec."""

import contextlib
import http.server
import os
import re
import select
import socket
import subprocess
import sys
import threading

import pytest
from loopback_web import Site
from replay_project import FAULT, Project

from assertdoc.replay.shield.sandbox_exec import profile

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
PYTHON_SHIELD = ("--shield", "python")


class UnsealedProject(Project):
    def command(self, *job, flags=()):
        if sys.platform != "linux":
            return super().command(*job, flags=(*PYTHON_SHIELD, *flags))
        from restricted import without

        return [*without("namespaces", "landlock", "seccomp"), *super().command(*job, flags=flags)]

    def job(self, text, *arguments, flags=()):
        self.write("job.py", text)
        return self.replay(sys.executable, "job.py", *map(str, arguments), flags=flags)

    def program(self, name, text):
        self.write(f"../bin/{name}", text).chmod(0o755)
        self.env["PATH"] = f"{self.path.parent / 'bin'}{os.pathsep}{self.env['PATH']}"


@pytest.fixture
def project(tmp_path):
    return UnsealedProject(tmp_path)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture
def site():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.methods.append(self.command)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"labels" * 100_000)

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.methods = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextlib.contextmanager
def bystander():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def was_reached(server):
    return bool(select.select([server], [], [], 0)[0])


def stopped(run):
    return {(stop["kind"], stop["target"]) for stop in run.report["shield"]["stopped"]}


def test_a_job_may_ask_about_its_machine(project):
    run = project.job(
        """
        import multiprocessing, os, platform, subprocess, sys
        for command in (["git", "rev-parse", "HEAD"], ["nvidia-smi", "-L"], "git rev-parse HEAD", "nvidia-smi"):
            try:
                subprocess.run(command, shell=isinstance(command, str))
            except FileNotFoundError as error:
                assert "assertdoc" not in str(error), error
        platform.platform(), platform.processor()
        os.system(f'{sys.executable} -c "print(6 * 7)"')
        """
    )
    assert (run.report["shield"]["sealed"], stopped(run), run.output.split()[-1]) == (False, set(), "42")
    assert {each["id"] for each in run.report["substitutions"]} <= {"nvidia-smi"}


def test_a_script_may_set_variables_and_start_python(project):
    script = "job.bat" if os.name == "nt" else "./job.sh"
    project.write("job.bat", "@echo off\nset WORD=new\npython job.py %WORD%\n")
    project.write("job.sh", '#!/bin/sh\nWORD=new\npython job.py "$WORD"\n').chmod(0o755)
    project.write("job.py", "import sys; open('made', 'w').write('x'); print(sys.argv[1])")
    run = project.replay(script)
    assert (run.output.split(), run.report["shield"]["files"], (project.path / "made").exists()) == (["new"], 1, False)


def test_another_script_is_refused_before_its_first_line(project):
    script = "job.bat" if os.name == "nt" else "./job.sh"
    project.write("job.bat", "python job.py\ndel job.py\n")
    project.write("job.sh", "#!/bin/sh\npython job.py\nfind . -delete\n").chmod(0o755)
    project.write("job.py", "")
    before = project.snapshot()
    done = project.run(*project.command(script))
    assert (done.returncode, project.snapshot(), list(project.scratch.iterdir())) == (2, before, [])
    assert re.search(r"(del job.py|find \. -delete).*replay the Python command alone", " ".join(done.stderr.split()))


@linux
def test_no_way_of_starting_a_program_goes_unjudged(project):
    project.write("old", "")
    project.write("tidy.sh", "chmod 0 old")
    before = project.snapshot()[project.path / "old"]
    run = project.job(
        """
        import multiprocessing.util, os, subprocess
        chmod = ["/bin/chmod", "0", "old"]
        open("tidy.sh", "w").close()  # The shell would read the real one.
        for start in (
            lambda: subprocess.run(chmod), lambda: os.system("chmod 0 old"), lambda: os.popen("/bin/rm old"),
            lambda: os.posix_spawn(chmod[0], chmod, {}), lambda: os.execvp("chmod", chmod),
            lambda: multiprocessing.util.spawnv_passfds(b"/bin/chmod", chmod, []),
            lambda: subprocess.run(["sh", "tidy.sh"]), lambda: subprocess.run(["ls", "0", "old"], executable="chmod"),
        ):
            try:
                start()
            except OSError as error:
                print(error)
        print(os.spawnv(os.P_WAIT, chmod[0], chmod))
        """
    )
    assert (run.output.count("did not run"), run.output.split()[-1]) == (8, "127")
    assert project.snapshot()[project.path / "old"] == before


@linux
@pytest.mark.parametrize(
    ("ending", "outcome"),
    [("pass", "inconclusive"), ("raise", "inconclusive"), ("1 / 0", "inconclusive"), (FAULT, "fault")],
)
def test_a_refusal_is_neither_a_clean_run_nor_the_jobs_error(project, ending, outcome):
    job = f"import subprocess, torch\ntry:\n    subprocess.run(['chmod', '0', 'x'])\nexcept OSError:\n    {ending}"
    run = project.job(job)
    assert (run.report["outcome"], run.reason) == (outcome, None if outcome == "fault" else "program-refused")
    assert "chmod 0 x" in " ".join(run.stdout.split())


@linux
@pytest.mark.parametrize(("call", "reason"), [("pass", None), ("library.run('0', 'x')", "program-refused")])
def test_a_library_may_look_for_a_program_but_not_lose_work(project, call, reason):
    library = """
        import contextlib, subprocess
        def run(*arguments):
            with contextlib.suppress(OSError):
                subprocess.run(["chmod", *arguments])
        run("0", "x")
        """
    project.env["PYTHONPATH"] = str(project.write("../site-packages/library.py", library).parent)
    assert project.job(f"import library, torch\nlibrary.run('--version')\n{call}").reason == reason


@linux
def test_slurms_tasks_are_judged(project):
    project.write("job.sh", "#!/bin/bash\n#SBATCH -n 1\nsrun chmod 0 job.sh\n")
    before = project.snapshot()
    assert (project.replay("sbatch", "job.sh").reason, project.snapshot()) == ("program-refused", before)


def test_sockets_reach_nothing(project, listener):
    port = listener.getsockname()[1]
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        run = project.job(
            """
            import asyncio, socket, sys
            tcp, udp = (("127.0.0.1", int(port)) for port in sys.argv[1:])
            async def send():
                loop = asyncio.get_running_loop()
                transport, _ = await loop.create_datagram_endpoint(asyncio.DatagramProtocol, family=socket.AF_INET)
                transport.sendto(b"!", udp)
                await asyncio.sleep(0.1)
                await asyncio.open_connection(*tcp)
            for attempt in (lambda: socket.create_connection(tcp), lambda: asyncio.run(send())):
                try:
                    attempt()
                except ConnectionRefusedError:
                    print("refused")
            """,
            port,
            udp.getsockname()[1],
        )
        assert (run.output.split(), was_reached(listener), was_reached(udp)) == (["refused"] * 2, False, False)
        assert stopped(run) == {("connection", f"127.0.0.1:{port}"), ("datagram", f"127.0.0.1:{udp.getsockname()[1]}")}


def test_no_other_process_is_ended(project):
    with bystander() as process:
        run = project.job(
            """
            import contextlib, ctypes, os, psutil, signal, subprocess, sys
            pid = int(sys.argv[1])
            os.kill(pid, signal.SIGTERM)
            psutil.Process(pid).kill()
            if os.name == "nt":
                import _winapi
                with contextlib.suppress(PermissionError):
                    _winapi.TerminateProcess(_winapi.OpenProcess(1, False, pid), 1)
                ctypes.windll.kernel32.TerminateProcess(ctypes.windll.kernel32.OpenProcess(1, False, pid), 1)
            own = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            psutil.Process(own.pid).kill()
            print(bool(own.wait()))
            """,
            process.pid,
        )
        assert (process.poll(), run.output.strip()) == (None, "True")
        assert stopped(run) == {("signal", f"process {process.pid}")}


NATIVE_CLIENTS = {
    "psycopg": "psycopg.connect(f'host=127.0.0.1 port={port} connect_timeout=2')",
    "psycopg2": "psycopg2.connect(f'postgresql://me:secret@127.0.0.1:{port}/db?connect_timeout=2')",
    "zmq": "client = zmq.Context().socket(zmq.PUSH); client.connect(f'tcp://127.0.0.1:{port}'); time.sleep(1)",
    "grpc": "grpc.channel_ready_future(grpc.insecure_channel(f'127.0.0.1:{port}')).result(1)",
    "pycurl": "c = pycurl.Curl(); c.setopt(c.TIMEOUT, 1); c.setopt(c.URL, f'http://127.0.0.1:{port}'); c.perform()",
    "uvloop": "uvloop.run(__import__('asyncio').open_connection('127.0.0.1', port))",
    "torch": "torch.distributed.TCPStore('127.0.0.1', port, timeout=datetime.timedelta(seconds=1))",
}


@linux
@pytest.mark.parametrize("client", NATIVE_CLIENTS)
def test_a_native_client_needs_allow_reads(project, listener, client):
    port = listener.getsockname()[1]
    job = f"import datetime, time, {client}\nport = {port}\n{NATIVE_CLIENTS[client]}"
    run = project.job(job)
    assert (run.reason, was_reached(listener)) == ("network-stopped", False)
    assert stopped(run) == {("connection", f"127.0.0.1:{port}")}

    project.job(job, flags=("--allow-reads", f"127.0.0.1:{port}", "--timeout", "8"))
    assert was_reached(listener)


@linux
def test_arrows_object_stores_are_refused(project, listener):
    pytest.importorskip("pyarrow")
    project.env |= {"AWS_EC2_METADATA_DISABLED": "true"}
    run = project.job(
        """
        import sys, pyarrow.fs as fs
        for attempt in (
            lambda: fs.S3FileSystem(anonymous=True, region="x", endpoint_override=f"http://{sys.argv[1]}"),
            lambda: fs.FileSystem.from_uri(f"s3://a:b@bucket/key?region=x&endpoint_override={sys.argv[1]}"),
            lambda: print(fs.FileSystem.from_uri("file:///")[0].type_name),
        ):
            try:
                attempt()
            except ConnectionRefusedError:
                print("refused")
        """,
        "{}:{}".format(*listener.getsockname()),
    )
    assert run.output.split() == ["refused", "refused", "local"]
    assert stopped(run) == {("connection", "{}:{}".format(*listener.getsockname()))}


@linux
def test_the_jobs_own_ranks_meet(project):
    project.write(
        "job.py", f"import torch\ntorch.distributed.init_process_group('nccl')\ntorch.distributed.barrier()\n{FAULT}"
    )
    run = project.replay("torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2", "job.py")
    assert (run.report["outcome"], stopped(run)) == ("fault", set())


READ_AND_POST = """
    import sys, urllib.request
    print(len(urllib.request.urlopen(sys.argv[1]).read()))
    urllib.request.urlopen(sys.argv[1], b"loss=1")
    """


def test_http_reads_go_out_and_posts_do_not(project, site):
    run = project.job(READ_AND_POST, f"http://127.0.0.1:{site.server_port}/")
    assert (run.output.split(), site.methods) == (["600000"], ["GET"])


def test_an_event_loop_sends_nothing_more_on_the_connection_of_a_read(project):
    job = """
        import asyncio, contextlib, httpx, sys
        async def main():
            async with httpx.AsyncClient(trust_env=False) as client:
                for _ in range(2):
                    response = await client.get(sys.argv[1])
                with contextlib.suppress(Exception):
                    await response.extensions["network_stream"].write(b"DELETE /data HTTP/1.1\\r\\n\\r\\n")
                await asyncio.sleep(0.2)
        asyncio.run(main())
        """
    with Site() as site:
        run = project.job(job, f"{site.url}/data")
    assert (site.asked, stopped(run)) == (["GET /data"] * 2, {("connection", site.address)})


# In macOS's format.
NETSTAT = f"""#!{sys.executable}
import psutil
for link in psutil.net_connections("inet"):
    print("tcp4" if link.type == 1 else "udp4", "   0   0  *.%d   *.*  " % link.laddr.port, link.status)
"""
SANDBOXES = {
    "does nothing": 'shift 2; exec "$@"',
    "rejects the profile": "echo 'sandbox-exec: unbound variable' >&2; exit 65",
}


@linux
@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_sandbox_that_fails_its_test_gives_way_to_the_python_shield(project, sandbox):
    project.program("netstat", NETSTAT)
    project.program("sandbox-exec", f"#!/bin/sh\n: > {project.path.parent}/tried\n{SANDBOXES[sandbox]}")
    shield = project.job("").report["shield"]
    assert (shield["kind"], shield["sealed"], (project.path.parent / "tried").exists()) == ("python", False, True)


@linux
def test_behind_a_sandbox_reads_are_relayed(project, site):
    """The mock confines nothing. It passes the canary by leaving out the attempts, and keeps the profile."""
    project.program("netstat", NETSTAT)
    kept = project.path.parent / "profile"
    mock = f'#!/bin/sh\necho "$2" > {kept}; shift 2\ncase "$5" in *SIGUSR1*) : > "$7";; *) exec "$@";; esac'
    project.program("sandbox-exec", mock)
    job = """
        import http.client, sys
        connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
        connection.request("GET", "/")
        print(connection.sock.getpeername()[1] != connection.port, len(connection.getresponse().read()))
        """
    run = project.job(job, site.server_port)
    assert (run.report["shield"]["kind"], run.output.split()) == ("sandbox-exec", ["True", "600000"])
    assert f'(require-not (remote ip "localhost:{site.server_port}"))' in kept.read_text()


def test_the_profile():
    text = profile('/tmp/a") (allow default', ["/tmp/db.sock"], {6379, 5432})
    rules = re.sub(r'#?"(\\.|[^"\\])*"', "TEXT", text).splitlines()
    assert all(rule.count("(") == rule.count(")") for rule in rules)
    assert [rule for rule in rules if "file-write*" in rule] == [
        "(deny file-write*)",
        "(allow file-write* (subpath TEXT))",
    ]
    assert text.endswith(
        '(require-all (remote ip "localhost:*") '
        '(require-not (remote ip "localhost:5432")) (require-not (remote ip "localhost:6379"))))\n'
    )
