"""A method whose job goes on only when a test lets it. Workers load this file, so it is small."""

import os
import time
from pathlib import Path

import dxm

BLOCK_ROWS = 25


class Gated(dxm.CCA):
    """Blocks of texts wait until the file ``gate`` exists."""

    def __init__(self, *, gate="", **others):
        super().__init__(**others)
        self.gate = gate

    def transform(self, rows, modality, target=None):
        while len(rows) == BLOCK_ROWS and modality == "text" and not os.path.exists(self.gate):
            Path(f"{self.gate}.wanted").touch()
            time.sleep(0.05)
        return super().transform(rows, modality, target)
