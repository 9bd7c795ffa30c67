"""Search a folder of photographs by a few words. It needs the extra `extract`.

python examples/search_photographs.py photos "a red bus"

A second search encodes only the photographs that have been added or edited since.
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
    dxm.index(None, arguments.photos, output / "index")

found = dxm.search(output / "index", text=arguments.words, top=5)
found.save(output / "hits.html")
print(found)
print(f"\nWith pictures: {output / 'hits.html'}")
