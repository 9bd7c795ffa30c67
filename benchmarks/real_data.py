"""The real data sets that the benchmarks use. None may be redistributed."""

from pathlib import Path

import dxm

SOURCES = {
    "Wikipedia": "wikipedia",
    "Pascal": "pascal/pascal_r18_lda100.npz",
    "digits": "multiview/uci_all.mat",
    "BBCSport": "multiview/BBCSport.mat",
    "emotions": "multiview/emotions.mat",
}


def datasets(source_folder, work_folder):
    return {
        name: dxm.import_dataset(Path(source_folder, source), Path(work_folder, name))
        for name, source in SOURCES.items()
    }
