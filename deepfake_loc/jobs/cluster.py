"""A batch on a Dask cluster. Only paths and short outcomes are transferred: the workers read and write the files."""

import sys
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import replace

from deepfake_loc.errors import InputError
from deepfake_loc.jobs.batch import BatchJob, BatchSettings, Outcomes, run_on_executor, stop_workers


def run_cluster_batch(jobs: Sequence[BatchJob], settings: BatchSettings, address: str) -> Outcomes:
    """Run `jobs` through the Dask scheduler at `address`, and yield each with its outcome as it finishes.

    The scheduler reassigns the jobs of a lost worker.
    """
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise InputError('--scheduler needs Dask: pip install "deepfake-loc[cluster]"') from error

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"There is no Dask scheduler at {address} ({error}).") from error
    with client:
        if not client.nthreads():
            print("The cluster has no workers yet. Waiting for one.", file=sys.stderr)
        # A node that is being shut down may report a crash before it exits, so a failed job is retried once.
        executor = client.get_executor(pure=False, retries=1)
        try:
            yield from run_on_executor(executor, jobs, replace(settings, threads_per_worker=1), KilledWorker)
        except CancelledError as error:
            raise InputError(f"The scheduler at {address} was lost. Run the command again to resume.") from error
        finally:
            if client.status == "running":
                client.run(stop_workers, settings, on_error="ignore")
