"""Answers every prompt of a dataset with Ray Data, with one copy of the model in each actor."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray


class Answer:
    """Gives each batch of rows to `snug batch`, and adds the columns `answer` and `error`."""

    def __init__(self, model: str, options: list[str], settings: dict[str, Any]) -> None:
        self.command = [sys.executable, "-m", "snug", "batch", model, "-", "--quiet", *options]
        self.settings = settings

    def __call__(self, rows: pa.Table) -> pa.Table:
        requests = "".join(self.line(index, row) for index, row in enumerate(rows.to_pylist()))
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "results.jsonl"
            run = subprocess.run(
                [*self.command, "--output", output], input=requests, capture_output=True, text=True
            )
            if run.returncode != 0:
                raise RuntimeError(run.stderr or f"snug ended with status {run.returncode}")
            results = [json.loads(line) for line in output.read_bytes().splitlines()]
        answers, errors = [None] * len(rows), [None] * len(rows)
        for result in results:
            if error := result["error"]:
                errors[error["line"] - 1] = error["message"].partition(": ")[2]
            else:
                [choice] = result["response"]["body"]["choices"]
                answers[int(result["custom_id"])] = choice["message"]["content"]
        # Typed, since a batch with no errors would otherwise get another schema.
        rows = rows.append_column("answer", pa.array(answers, pa.string()))
        return rows.append_column("error", pa.array(errors, pa.string()))

    def line(self, index: int, row: dict[str, Any]) -> str:
        body = {"messages": [{"role": "user", "content": row["prompt"]}], **self.settings}
        return json.dumps({"custom_id": str(index), "url": "/v1/chat/completions", "body": body}) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `snug batch`.")
    parser.add_argument("model", help="a Hub id, or a folder that every machine has")
    parser.add_argument("input", help="Parquet files with a column `prompt`")
    parser.add_argument("output", help="a new folder for the same rows, with `answer` and `error`")
    parser.add_argument("--replicas", type=int, default=1, help="copies of the model (default: 1)")
    parser.add_argument("--cpus", type=int, default=4, help="for each (default: 4)")
    parser.add_argument("--gpus", type=int, default=0, help="for each (default: 0)")
    parser.add_argument("--ram-gib", type=float, default=4, help="for each (default: 4)")
    parser.add_argument("--rows", type=int, default=4096, help="in one batch (default: 4096)")
    parser.add_argument(
        "--settings", type=json.loads, default={"max_tokens": 256}, help="each body's, as JSON"
    )
    args, others = parser.parse_known_args()
    if any(Path(args.output).glob("*")):
        parser.error(f"{args.output} is not empty, and its rows would be doubled")

    ram_bytes = int(args.ram_gib * 2**30)
    options = [f"--ram={ram_bytes}", f"--threads={args.cpus}", f"--device={'gpu' if args.gpus else 'cpu'}"]
    model = str(Path(args.model).resolve()) if Path(args.model).exists() else args.model
    ray.data.read_parquet(args.input).repartition(target_num_rows_per_block=args.rows).map_batches(
        Answer,
        fn_constructor_args=(model, [*options, *others], args.settings),
        batch_size=args.rows,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=args.replicas),
        # snug keeps to this budget, so Ray can place replicas by it.
        memory=ram_bytes,
        num_cpus=args.cpus,
        num_gpus=args.gpus,
    ).write_parquet(args.output)


if __name__ == "__main__":
    main()
