"""The peer for matching HATS catalogues: LSDB, with a worker process for each core.

python lsdb_script.py LEFT RIGHT OUT_FOLDER
"""

import os
import sys

import lsdb
from dask.distributed import Client


def write_partition(rows, pixel, folder):  # noqa: ANN001, ANN201
    rows.to_parquet(f"{folder}/{pixel.order}-{pixel.pixel}.parquet")
    return rows.iloc[:0]


def main(left: str, right: str, out: str) -> None:
    cores = len(os.sched_getaffinity(0))
    with Client(n_workers=cores, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        pairs = lsdb.open_catalog(left).crossmatch(lsdb.open_catalog(right), radius_arcsec=2, n_neighbors=1)
        # Plain Parquet files, like ours: writing a catalogue would add sky maps and metadata to its time.
        pairs.map_partitions(write_partition, out, include_pixel=True, meta=pairs.meta).compute()


if __name__ == "__main__":
    main(*sys.argv[1:])
