"""A directory of safetensors files, read as float32 arrays one tensor at a time."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (registers bfloat16, the dtype of chat models, with numpy)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open


class Weights(Mapping[str, NDArray[np.float32]]):
    """The tensors of the safetensors files in `directory`, by name."""

    def __init__(self, directory: Path) -> None:
        shards: list[Any] = [
            safe_open(path, "numpy") for path in sorted(directory.glob("*.safetensors"))
        ]
        self._shards_by_name = {name: shard for shard in shards for name in shard.keys()}  # noqa: SIM118

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._shards_by_name[name].get_tensor(name), dtype=np.float32)

    def __iter__(self) -> Iterator[str]:
        return iter(self._shards_by_name)

    def __len__(self) -> int:
        return len(self._shards_by_name)
