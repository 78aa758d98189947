"""Load the app in public mode with ten concurrent visitors, and measure isolation, memory and cancellation latency.

python -m benchmarks.public [--clips 200]
"""

import argparse
import hashlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import psutil

from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.timeline import SAMPLE_RATE
from tests.media.synthetic import write_clip
from tests.ui.test_routes import connect_visitor

VISITOR_COUNT = 10


@contextmanager
def run_app(project: Path, *options: str) -> Iterator[tuple[psutil.Process, str]]:
    """Start the app on `project` with the command-line `options`, and yield its process and its URL."""
    command = [sys.executable, "-m", "deepfake_loc", "app", "--no-browser", "--port=0", f"--project={project}"]
    with psutil.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, re.findall(r"http://[\d.:]+", server.stdout.readline())[0]
        finally:
            server.terminate()


def run_visit(client: httpx.Client, other_client: httpx.Client, path: Path) -> int:
    """Upload, analyse and delete `path`, which `other_client` must not see. Return the count of 429 replies."""
    content, rejected_count = path.read_bytes(), 0
    while (reply := client.post("/api/clips?name=clip.wav", content=content)).status_code == 429:
        rejected_count += 1
        time.sleep(1)
    route = f"/api/clips/{reply.json()['id']}"
    while any(job["state"] in ("queued", "running") for job in client.get(route).json()["jobs"].values()):
        time.sleep(1)
    assert client.get(route).json()["results"]["analysis"]["media"]["sha256"] == hashlib.sha256(content).hexdigest()
    assert other_client.get(route).status_code == 404
    client.delete(route).raise_for_status()
    return rejected_count


def format_memory(server: psutil.Process) -> str:
    workers = sum(child.memory_info().rss for child in server.children())
    return f"server {server.memory_info().rss / 1e6:.0f} MB, workers {workers / 1e6:.0f} MB"


def measure_cancel(client: httpx.Client, server: psutil.Process, path: Path) -> str:
    """Cancel the analysis of `path` once it is running, and describe the latency and the CPU use afterwards."""
    route = f"/api/clips/{client.post('/api/clips?name=long.wav', content=path.read_bytes()).json()['id']}"
    while not client.get(route).json()["jobs"]["analysis"]["seconds"]:
        time.sleep(0.05)
    start = time.perf_counter()
    client.delete(f"{route}/jobs").raise_for_status()
    latency, processes = time.perf_counter() - start, [server, *server.children()]
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(2)
    cpu_fraction = (sum(sum(process.cpu_times()[:2]) for process in processes) - before) / 2
    return f"Cancel took {latency:.2f} s, and the app then used {cpu_fraction:.0%} of a core"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clips", type=int, default=200)
    round_count = parser.parse_args().clips // VISITOR_COUNT
    speech = read_audio(next(example.path for example in EXAMPLES if example.path.suffix == ".flac"))
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(VISITOR_COUNT) as pool:

        def write_unique_clip(number: int, sample_count: int) -> Path:
            samples = np.resize(np.roll(speech, 997 * number), sample_count)
            return write_clip(Path(directory, f"{number}.wav"), video=None, audio="pcm_s16le", waveform=samples)

        with run_app(Path(directory, "project"), "--public") as (server, url):
            clients, rejected_count = [connect_visitor(SimpleNamespace(url=url)) for _ in range(VISITOR_COUNT)], 0
            for done_count in range(0, round_count * VISITOR_COUNT, VISITOR_COUNT):
                clips = [
                    write_unique_clip(done_count + n, SAMPLE_RATE + 80 * (done_count + n)) for n in range(VISITOR_COUNT)
                ]
                rejected_count += sum(map(bool, pool.map(run_visit, clients, clients[1:] + clients[:1], clips)))
                if (done_count + VISITOR_COUNT) % 50 == 0 or not done_count:
                    print(f"After {done_count + VISITOR_COUNT} clips: {format_memory(server)}", flush=True)
            print(f"Each visitor got their own results. {rejected_count} uploads had to wait for room in the queue.")
            print(measure_cancel(clients[0], server, write_unique_clip(0, 280 * SAMPLE_RATE)))


if __name__ == "__main__":
    main()
