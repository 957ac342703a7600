"""Run `samosad bench` and its peers in turn, and print the ratios to the best peer.

python -m benchmarks.compare MODEL.gguf --peer 'ik=/path/to/llama-bench -rtr 1' --peer ...

A peer is a label and a command: llama-bench or llama-sweep-bench, with whatever flags suit it.
Give a program several times to try several sets of flags. With several rounds, each engine
gets the median of its own.
"""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import sys
from pathlib import Path


def run(command: list[object]) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{command[0]} failed ({done.returncode}):\n{done.stderr[-2000:]}")
    return done


def samosad(args: argparse.Namespace) -> dict[str, float]:
    flags = ["model", "threads", "memory", "prompt", "generate", "depth", "repetitions"]
    given = [f"--{flag}={value}" for flag in flags if (value := getattr(args, flag)) is not None]
    return json.loads(run([sys.executable, "-m", "samosad", "bench", "--json", *given]).stdout)


def llama_bench(command: list[str], args: argparse.Namespace) -> tuple[float, float]:
    flags = ["-p", args.prompt, "-n", args.generate, "-r", args.repetitions, "-o", "json"]
    flags += ["-d", args.depth] if args.depth else []
    text = run([*command, "-m", args.model, "-t", args.threads, *flags]).stdout
    # Some builds print notes among the JSON.
    speeds = [line.split(":")[1] for line in text.splitlines() if '"avg_ts"' in line]
    prefill, decode = (float(speed.strip(" ,")) for speed in speeds)
    return prefill, decode


def sweep_bench(command: list[str], args: argparse.Namespace) -> tuple[float, float]:
    """Each step of the sweep is a repetition, one prompt deeper than the last."""
    context = args.depth + args.repetitions * args.prompt
    flags = ["-c", context, "-ub", args.prompt, "-n", args.generate, "--output-format", "jsonl"]
    flags += ["--sweep-stride", args.depth // args.prompt] if args.depth else []
    done = run([*command, "-m", args.model, "-t", args.threads, *flags])
    rows = map(json.loads, re.findall(r'{"n_kv_max".*}', done.stdout + done.stderr))
    rows = [row for row in rows if row["n_kv"] >= args.depth]
    return statistics.mean(r["speed_pp"] for r in rows), statistics.mean(
        r["speed_tg"] for r in rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--peer", action="append", required=True, metavar="LABEL=COMMAND")
    parser.add_argument("--memory", help="samosad's limit; the peers have none of their own")
    for name, default in {
        "threads": 2, "prompt": 512, "generate": 64, "depth": 0, "repetitions": 2, "rounds": 1
    }.items():  # fmt: skip
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    args = parser.parse_args()
    labels = ["samosad", *(peer.partition("=")[0] for peer in args.peer)]
    if len(set(labels)) < len(labels):
        parser.error("each peer needs a label of its own")

    speeds: dict[str, list[tuple[float, float]]] = {}
    row = "{:<28}{:>9.2f}{:>9.2f}".format
    for _ in range(args.rounds):
        report = samosad(args)
        print(json.dumps(report))
        speeds.setdefault("samosad", []).append((report["prefill_tok_s"], report["decode_tok_s"]))
        for peer in args.peer:
            label, _, line = peer.partition("=")
            command = shlex.split(line)
            measure = sweep_bench if "sweep" in Path(command[0]).name else llama_bench
            speeds.setdefault(label, []).append(measure(command, args))
            print(row(label, *speeds[label][-1]), flush=True)
    medians = [list(map(statistics.median, zip(*runs, strict=True))) for runs in speeds.values()]
    print(f"{'tokens/s':<28}{'prefill':>9}{'decode':>9}")
    for label, pair in zip(speeds, medians, strict=True):
        print(row(label, *pair))
    ours, *peers = medians
    best = map(max, zip(*peers, strict=True))
    print(row("ratio to the best peer", *(a / b for a, b in zip(ours, best, strict=True))))


if __name__ == "__main__":
    main()
