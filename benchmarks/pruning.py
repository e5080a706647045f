"""What pruning a simulated year to 90 days frees, and whether the store then answers as its unpruned twin does.

    python benchmarks/pruning.py [--nights 365] [--case 'nvfp4.quantize/shape/*']

It needs `minio` on the PATH. Every night repeats one real check's result, with 20 timed cases beside it. One case has
been wrong since the 30th night, and one slower since the 60th. In a folder and on S3, one prune runs to its end, and
another is killed midway and run again. The exit status is 1 if an answer differs, or under half of the bytes are freed.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from kernelwatch.archive.reading import in_threads
from kernelwatch.run.result_files import import_results, plan_for_results, read_results
from kernelwatch.settings import load_settings
from kernelwatch.store import open_store

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from made_up import case, days_ago, twice
from services import BIN, Minio, wait_for

WRONG_FROM, SLOWER_FROM, RANDOM = 30, 60, random.Random(0)


def kernelwatch(*arguments):
    return subprocess.run([BIN / "kernelwatch", *arguments], capture_output=True, text=True)


def night(real, index, started):
    timed = [
        twice(RANDOM.gauss(1.2 if number == 0 and index >= SLOWER_FROM else 1, 0.002), f"nvfp4.quantize/t/{number}")
        for number in range(20)
    ]
    made_up = [*timed, case("nvfp4.quantize/breaks", "fail" if index >= WRONG_FROM else "pass")]
    cases = [*real.cases, *(x.model_copy(update={"implementation": real.cases[0].implementation}) for x in made_up)]
    whole = {"started": started, "cases": cases, "planned": [each.id for each in cases], "case_filter": None}
    on_a_gpu = real.environment.model_copy(update={"device": "a simulated GPU"})
    return real.model_copy(update=whole | {"environment": on_a_gpu})


def copied(source, target):
    keys = [str(path.relative_to(source.root)) for path in source.root.rglob("*") if path.is_file()]
    for pages in (False, True):  # A run is at rest once its page is its newest object.
        chosen = [key for key in keys if key.endswith("/report.html") == pages]
        in_threads(lambda key: target.put(key, (source.root / key).read_bytes()), chosen)
    return target


def size_of(store, folders):
    objects = [each for folder in folders for each in store.objects(folder)]
    return len(objects), sum(each.size for each in objects)


def answers(store):
    """The last of them adds the next night to the store."""
    flags = ("--store", store.locate())
    status, history = kernelwatch("status", *flags), kernelwatch("history", "--format", "csv", *flags)
    assert (status.returncode, history.returncode) == (1, 0), status.stderr + history.stderr
    verdict = kernelwatch("report", "next.json", "--output", "next", *flags).returncode
    cases = json.loads(Path("next/report.json").read_text().replace(store.locate(), ""))["checks"][0]["cases"]
    return status.returncode, re.sub(r"\S+ h old", "", status.stdout), history.stdout, verdict, cases


def killed_midway(store):
    runs = sorted(store.names("runs"))
    mark = f"runs/{runs[len(runs) // 4]}/pruned.json"
    with subprocess.Popen([BIN / "kernelwatch", "prune", "--store", store.locate()]) as prune:
        wait_for(lambda: store.get(mark), "the prune to get under way")
        prune.kill()
    assert prune.returncode == -9, "the prune ended before it was killed"


def trial(year, store, is_killed, expected):
    folders = [path.name for path in year.root.iterdir() if path.is_dir()]
    before, is_same = size_of(copied(year, store), folders), True
    if is_killed:
        killed_midway(store)
        is_same = answers(store) == expected
    started = time.monotonic()
    said = kernelwatch("prune", "--store", store.locate()).stdout.splitlines()[0]
    seconds, after = time.monotonic() - started, size_of(store, folders)
    is_same &= is_killed or answers(store) == expected
    print(f"{store.locate()}, {'killed and run again' if is_killed else 'in one go'}: {said} It took {seconds:.0f} s.")
    print(f"  Objects and bytes went from {before} to {after}: {1 - after[1] / before[1]:.0%} of the bytes are freed.")
    print(f"  It answers {'as' if is_same else 'NOT as'} its twin does.", flush=True)
    return is_same and after[1] < before[1] / 2


def main(nights, case):
    keys = {"AWS_ACCESS_KEY_ID": Minio.USER, "AWS_SECRET_ACCESS_KEY": Minio.PASSWORD}
    os.environ |= keys | {"AWS_EC2_METADATA_DISABLED": "true"}
    with tempfile.TemporaryDirectory() as scratch, Minio("minio", f"{scratch}/minio") as minio:
        os.chdir(scratch)
        os.environ["AWS_ENDPOINT_URL"] = minio.url
        others = "".join(f"kernels.{name}.enabled = false\n" for name in ("sage2", "flashkda", "sol"))
        Path("kernelwatch.toml").write_text(f'store = "year"\n{others}')
        kernelwatch("check", "nvfp4", "--case", case, "--output", "real.json")
        (real,), year = read_results([Path("real.json")]), open_store(f"{scratch}/year")
        for index in range(nights):
            made = [night(real, index, days_ago(nights - index))]
            import_results(year, plan_for_results(made, load_settings()), made)
        Path("next.json").write_bytes(night(real, nights, datetime.now(UTC)).to_bytes())
        expected = answers(copied(year, open_store(f"{scratch}/twin")))
        print(f"{nights} nights of {len(made[0].cases)} cases. The twin says: {expected[1]}", flush=True)
        stores = [open_store(f"{scratch}/a"), open_store(f"{scratch}/b"), minio.new_store(), minio.new_store()]
        are_fine = [trial(year, store, index % 2, expected) for index, store in enumerate(stores)]
        return not all(are_fine)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--case", default="nvfp4.quantize/shape/*")
    sys.exit(main(**vars(parser.parse_args())))
