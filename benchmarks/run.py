"""Print every benchmark's table, or those named: ``python benchmarks/run.py camera crystals``."""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).parent
    for name in sys.argv[1:] or sorted(
        path.stem.removeprefix("bench_") for path in folder.glob("bench_*.py")
    ):
        print(f"\n## {name}\n", flush=True)
        # Each has a process of its own, so that none inherits another's memory or threads.
        subprocess.run([sys.executable, folder / f"bench_{name}.py"], check=True)
