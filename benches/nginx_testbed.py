"""Runs a real nginx on loopback, in front of mock servers with scripted outages, and sends it requests."""

import asyncio
import contextlib
import random
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

# Outgoing connections come from 127.0.0.1, so they cannot occupy the port on these addresses between two runs.
PROXY_HOST = "127.0.0.2"
SERVER_HOSTS = ("127.0.0.3", "127.0.0.4", "127.0.0.5")
STARTUP_TIMEOUT_SECONDS = 10
# The format of the Kubernetes ingress controller, with `$msec` in place of `$time_local`.
LOG_FORMAT = (
    '$remote_addr - $remote_user [$msec] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" '
    "$request_length $request_time [$proxy_host] [] $upstream_addr $upstream_response_length "
    "$upstream_response_time $upstream_status $request_id"
)


@dataclass(frozen=True)
class Outage:
    """In this interval of a run, in seconds, a server fails the share `failure_rate` of its requests."""

    server_index: int
    start: float
    end: float
    failure_rate: float


@dataclass(frozen=True)
class Workload:
    duration_seconds: float
    requests_per_second: float
    base_failure_rate: float
    outages: list[Outage]
    # Whether a failing server closes the connection. Otherwise it answers 503.
    closes_connection: bool = False

    def get_failure_rate(self, server_index: int, elapsed_seconds: float) -> float:
        outages = (outage for outage in self.outages if outage.server_index == server_index)
        rates = (outage.failure_rate for outage in outages if outage.start <= elapsed_seconds < outage.end)
        return max(rates, default=self.base_failure_rate)


def format_upstream(server_parameters: str) -> str:
    """An `upstream` block of the mock servers, on a free port."""
    with socket.create_server((PROXY_HOST, 0)) as listener:
        port = listener.getsockname()[1]
    servers = "".join(f"    server {host}:{port} {server_parameters};\n" for host in SERVER_HOSTS)
    return f"upstream pay {{\n    zone pay 64k;\n{servers}}}\n"


def find_port(config_text: str) -> int:
    return int(re.findall(r"server [\d.]+:(\d+)", config_text)[0])


def write_config(directory: Path, upstream: str, proxy_directives: str) -> Path:
    """Writes `nginx.conf`. Every file that nginx writes is in `directory`."""
    modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary_paths = " ".join(f"{module}_temp_path {module}_temp;" for module in modules)
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "nginx.conf"
    path.write_text(f"""daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
{temporary_paths}
log_format attempts '{LOG_FORMAT}';
access_log access.log attempts;
{upstream}
server {{
    listen {PROXY_HOST}:{find_port(upstream)};
    location / {{ proxy_pass http://pay; {proxy_directives} }}
}}
}}
""")
    return path


def build_nginx_command(config_path: Path) -> list[str]:
    return ["nginx", "-p", str(config_path.parent), "-c", str(config_path), "-e", "error.log"]


@contextlib.contextmanager
def start_nginx(config_path: Path, port: int) -> Iterator[None]:
    with subprocess.Popen(build_nginx_command(config_path)) as process:
        try:
            # nginx writes its process ID after it starts listening.
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while not config_path.with_name("nginx.pid").exists():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"nginx did not start listening on {PROXY_HOST}:{port}")
                time.sleep(0.02)
            yield
        finally:
            process.terminate()


@dataclass
class Measurement:
    request_count: int = 0
    # The requests for which the client did not receive 200.
    failed_request_count: int = 0
    attempt_count: int = 0
    failed_attempt_count: int = 0


async def send_requests(port: int, workload: Workload, seed: int) -> Measurement:
    """Serves the mock servers, and sends requests at Poisson arrival times without waiting for responses."""
    measurement = Measurement()
    arrival_random, server_random = random.Random(f"arrivals {seed}"), random.Random(f"servers {seed}")
    start_time = time.monotonic()

    async def serve_attempt(server_index: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b"\r\n\r\n")
        is_failure = server_random.random() < workload.get_failure_rate(server_index, time.monotonic() - start_time)
        measurement.attempt_count += 1
        measurement.failed_attempt_count += is_failure
        await asyncio.sleep(server_random.uniform(0.02, 0.08))
        if not (is_failure and workload.closes_connection):
            writer.write(b"HTTP/1.0 %d -\r\nContent-Length: 0\r\n\r\n" % (503 if is_failure else 200))
        writer.close()

    async def send_request() -> None:
        reader, writer = await asyncio.open_connection(PROXY_HOST, port)
        writer.write(b"GET /quote HTTP/1.0\r\n\r\n")
        response = await reader.read()
        measurement.request_count += 1
        measurement.failed_request_count += not response.startswith(b"HTTP/1.1 200")
        writer.close()

    async with contextlib.AsyncExitStack() as servers:
        for index, host in enumerate(SERVER_HOSTS):
            await servers.enter_async_context(await asyncio.start_server(partial(serve_attempt, index), host, port))
        async with asyncio.TaskGroup() as requests:
            offset = 0.0
            while (
                offset := offset + arrival_random.expovariate(workload.requests_per_second)
            ) < workload.duration_seconds:
                await asyncio.sleep(start_time + offset - time.monotonic())
                requests.create_task(send_request())
    return measurement


def run_workload(config_path: Path, workload: Workload, seed: int) -> Measurement:
    """Runs nginx for the duration of `workload`. It writes `access.log` beside `config_path`."""
    port = find_port(config_path.read_text())
    config_path.with_name("access.log").unlink(missing_ok=True)
    with start_nginx(config_path, port):
        return asyncio.run(send_requests(port, workload, seed))
