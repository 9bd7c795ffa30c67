"""Run a method on Dask workers: those of a running scheduler, or else two on this machine.

python examples/run_on_cluster.py demo/digits.zarr runs/cca
python examples/run_on_cluster.py s3://bucket/data s3://bucket/run --scheduler tcp://HOST:8786

After an interruption, the same command computes only what is missing.
"""

import argparse

import dxm


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a path or URL that the workers can read")
    parser.add_argument("output", help="a path or URL that the workers can write")
    parser.add_argument("--method", default="cca")
    parser.add_argument("--scheduler")
    arguments = parser.parse_args()

    workers = None if arguments.scheduler else 2
    with dxm.Cluster(scheduler=arguments.scheduler, workers=workers, progress=True):
        result = dxm.run(arguments.dataset, arguments.output, arguments.method)
    print(result)


if __name__ == "__main__":  # local workers import this file as they start
    main()
