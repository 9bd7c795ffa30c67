"""What `dxm index FOLDER -o INDEX` costs with SigLIP, the first time and when nothing has changed.

    python benchmarks/folder.py first FOLDER_OF_PHOTOGRAPHS [--files 400]
    python benchmarks/folder.py again [--files 100000]

Every figure is the CPU time of a whole process on one thread, with its start. It needs Unix.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import machine
from PIL import Image

from dxm._plugins.encoders import SHORT_NAMES

TURNS = 5
#: The files of `again` are copies of so many synthetic pictures, which spares encoding the rest.
N_PICTURES = 32
FILES_IN_A_FOLDER = 200
#: The image tower as a user of transformers would run it, in batches of dxm's size.
ENCODER_ALONE = """
import sys, pathlib, torch
from PIL import Image
from transformers import SiglipImageProcessorPil, SiglipVisionModel
model = SiglipVisionModel.from_pretrained(sys.argv[1]).eval()
processor = SiglipImageProcessorPil.from_pretrained(sys.argv[1])
paths = sorted(pathlib.Path(sys.argv[2]).iterdir())
with torch.inference_mode():
    for start in range(0, len(paths), 16):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + 16]]
        model(**processor(images=images, return_tensors="pt"))
"""


def start(*words):
    return subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)


def seconds(process):
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


def index(folder, output):
    return ["-m", "dxm", "index", folder, "-o", output, "--workers", 0, "--quiet"]


def sizes(folder):
    for entry in os.scandir(folder):
        if entry.is_dir():
            yield from sizes(entry.path)
        else:
            yield entry.stat().st_size


def first(work, photographs, n_files):
    from huggingface_hub import hf_hub_download

    model = SHORT_NAMES["siglip"]
    weights = os.path.getsize(hf_hub_download(model, "model.safetensors"))
    (work / "photos").mkdir()
    for number, path in enumerate(sorted(photographs.rglob("*.jpg"))[:n_files]):
        shutil.copy(path, work / "photos" / f"{number}.jpg")
    # Side by side, so that whatever else the machine does slows both alike.
    processes = [
        start(*index(work / "photos", work / "index")),
        start("-c", ENCODER_ALONE, model, work / "photos"),
    ]
    ours, alone = map(seconds, processes)
    stored = sum(sizes(work / "index"))
    row = [len(os.listdir(work / "photos")), f"{ours:.0f}", f"{alone:.0f}", f"{ours / alone:.2f}"]
    header = ["Photographs", "dxm, s", "Encoder alone, s", "Ratio", "Index, MB", "Weights, MB"]
    machine.table(header, [[*row, stored // 10**6, weights // 10**6]])


def write_files(folder, n_files):
    pictures = [io.BytesIO() for _ in range(N_PICTURES)]
    for grey, out in enumerate(pictures):
        Image.new("L", (16, 16), 4 * grey).save(out, "JPEG")
    for number in range(n_files):
        path = folder / f"{number // FILES_IN_A_FOLDER:04}" / f"IMG_{number:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pictures[number % N_PICTURES].getvalue())


def again(work, n_files):
    commands = []
    for name, count in (("many", n_files), ("one", 1)):
        write_files(work / name, count)
        commands.append(index(work / name, work / f"index-of-{name}"))
        seconds(start(*commands[-1]))

    def turn():
        listing, _ = machine.timed(lambda: sum(sizes(work / "many")))
        return listing, *(seconds(start(*command)) for command in commands)

    listing, whole, its_start = map(min, zip(*(turn() for _ in range(TURNS)), strict=True))
    traced = [sys.executable, "-X", "importtime", *map(str, commands[0])]
    imports = subprocess.run(traced, capture_output=True, text=True, check=True).stderr.split()
    next((work / "many").rglob("*.jpg")).rename(work / "many" / "renamed.jpg")
    renamed = seconds(start(*commands[0]))
    times = [f"{time:.2f}" for time in (listing, whole, its_start, (whole - its_start) / listing)]
    header = ["Files", "Listing, s", "dxm, s", "On one file, s", "Difference / listing"]
    row = [n_files, *times, "torch" in imports, f"{renamed:.0f}"]
    machine.table([*header, "Imports PyTorch", "After a renaming, s"], [row])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["first", "again"])
    parser.add_argument("photographs", type=Path, nargs="?")
    parser.add_argument("--files", type=int)
    options = parser.parse_args()
    machine.describe("torch", "transformers", "pillow")
    with tempfile.TemporaryDirectory() as work:
        if options.what == "first":
            first(Path(work), options.photographs, options.files or 400)
        else:
            again(Path(work), options.files or 100_000)


if __name__ == "__main__":
    main()
