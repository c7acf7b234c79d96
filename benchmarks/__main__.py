"""Run the benchmarks, and put their tables and chart into docs/benchmarks.md.

python -m benchmarks DATA_FOLDER [--only NAME ...]

A table replaces the one on the page that has the same header. The page's sentences are left to you.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
TABLE = re.compile(r"^(\|.*\|\n)(?:\|.*\|\n)+", re.MULTILINE)


def sections(data):
    return {
        "peers": [data, "--chart", DOCS / "images" / "speedups.png"],
        "visits": [data],
        "vectors": [data],
        "shapes": [],
        "cluster_peers": [data],
        "interfaces": [],
        "shapes_by_interface": [],
        "columns": [data, "--trees", 64],
        "costs": [data],
        "command_line": [data],
    }


def replace_tables(page, output):
    tables = {table[1]: table[0] for table in TABLE.finditer(output)}
    page.write_text(TABLE.sub(lambda old: tables.pop(old[1], old[0]), page.read_text()))
    for header in tables:
        print(f"{page.name} has no table with the header {header}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=sections(None), default=sections(None))
    arguments = parser.parse_args()
    for name in arguments.only:
        options = map(str, sections(arguments.data)[name])
        command, output = [sys.executable, "-m", f"benchmarks.{name}", *options], ""
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                if line[0] in "|\n":  # some peers print notices between a table's rows
                    output += line
        if process.returncode:
            sys.exit(f"benchmarks.{name} failed.")
        replace_tables(DOCS / "benchmarks.md", output)


if __name__ == "__main__":
    main()
