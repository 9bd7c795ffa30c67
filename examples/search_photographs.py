"""Search a folder of photographs by a few words. It needs the extra `extract`.

python examples/search_photographs.py photos "a red bus"

The folder may have a table with captions, which dxm then learns from. A second search reuses the
encoded photographs.
"""

import argparse
from pathlib import Path

import dxm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", help="a folder of images, or a table that names them")
parser.add_argument("words")
parser.add_argument("--output", type=Path, default=Path("photo-search"))
arguments = parser.parse_args()
output = arguments.output

with dxm.Cluster(workers=0, progress=True):
    data = dxm.extract(arguments.photos, output / "data.zarr", encoder="siglip", test_size=0)
    has_captions = "text" in data["train"].features
    dxm.fit(data, output / "model", "ksrsm" if has_captions else "cosine")
    dxm.index(output / "model", data, output / "index")

found = dxm.search(output / "index", text=arguments.words, top=5)
found.save(output / "hits.html")
print(found)
print(f"\nWith pictures: {output / 'hits.html'}")
