"""Every benchmark, netsim beside its peers: python benchmarks/run.py --peers PYTHON"""

import argparse

import consensus
import engine
import engine_messages
import studies
import training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="a Python that has the packages in benchmarks/peers.txt")
    peers = parser.parse_args().peers
    engine.main([])
    engine_messages.main([])
    consensus.main()
    studies.main([])
    training.main(["--peers", peers] if peers else [])


if __name__ == "__main__":
    main()
