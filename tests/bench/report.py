"""What a run leaves: results.json, results.md and results.svg, each with hardware and versions."""

import functools
import importlib.metadata
import json
import os
import platform
import re
import subprocess
from dataclasses import asdict
from pathlib import Path

import chart
import dref
from measure import ENVS, Row, Skipped, describe_processor, format_table

QUIET = 0.2  # of a core


def version_said(*command: str) -> str | None:
    try:
        return subprocess.check_output(command, text=True).splitlines()[0].split()[-1]
    except (OSError, subprocess.CalledProcessError):
        return None


def version_installed(pattern: str) -> str | None:
    """From the name of the record that an installer has left."""
    record = next(ENVS.glob(pattern), None)
    return re.search(r"-(\d.*?)(\.dist)?-", record.name)[1] if record else None


@functools.cache
def setting() -> dict[str, dict[str, str | None]]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {
        "host": {
            "processor": describe_processor(),
            "memory": f"{memory / 2**30:.0f} GiB",
            "system": f"{platform.system()} {platform.release()}",
            "compiler": subprocess.check_output(["cc", "--version"], text=True).splitlines()[0],
        },
        "versions": {
            "dref": dref.__version__,
            "Python": platform.python_version(),
            "nng": version_said("dpkg-query", "-W", "libnng-dev"),
            "NumPy": importlib.metadata.version("numpy"),
            "PyTorch": importlib.metadata.version("torch"),
            "transformers": importlib.metadata.version("transformers"),
            "TVM": version_installed("bench/lib/*/site-packages/apache_tvm-*.dist-info"),
            "Open MPI": version_said("mpirun", "--version"),
            "llama.cpp": version_installed("bench.conda/conda-meta/llama.cpp-*.json"),
        },
    }


def setting_lines(command: str) -> list[str]:
    versions = [f"{name} {version}" for name, version in setting()["versions"].items() if version]
    return [command, "; ".join(setting()["host"].values()), ", ".join(versions)]


def as_json(command: str, results: dict[str, list[Row | Skipped]], others: float) -> str:
    measured, skipped = [], []
    for name, rows in results.items():
        for row in rows:
            fields = {"benchmark": name} | asdict(row)
            if isinstance(row, Skipped):
                skipped.append(fields)
            else:
                reached = None if row.target is None else bool(row.reached)
                measured.append(fields | {"ratio": row.ratio, "reached": reached})

    whole = {"command": command} | setting() | {"cores_busy_with_other_work": others}
    whole |= {"rows": measured, "not_measured": skipped}
    return json.dumps(whole, indent=2, default=float) + "\n"


def as_text(command: str, rows: list[Row | Skipped], others: float) -> str:
    parts = ["\n".join(setting_lines(command)), format_table(rows)]
    parts += [
        f"{row.work}: {row.verdict}: {row.reason}" for row in rows if isinstance(row, Skipped)
    ]
    if others > QUIET:
        parts.append(f"Other programs kept up to {others:.1f} cores busy: distrust these ratios.")
    return "\n\n".join(parts) + "\n"


def write(
    folder: Path, command: str, results: dict[str, list[Row | Skipped]], others: float
) -> str:
    """Returns the table. `others` is how many cores other programs were seen to keep busy."""
    text = as_text(command, [row for rows in results.values() for row in rows], others)

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(as_json(command, results, others))
    (folder / "results.md").write_text(text)
    (folder / "results.svg").write_text(chart.draw(list(results.values()), setting_lines(command)))
    return text
