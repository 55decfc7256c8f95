"""Names that scripts import, or mention in a branch that a CPU never takes. Using one is an error."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

NO_GPU = "it runs on the CPU only"

# A dtype that no tensor can have. Scripts put it in tables, and compare with it.
bfloat16: np.dtype[Any] = np.dtype([("bfloat16", "V2")])


def absent(name: str, advice: str) -> Any:
    """A class, so that `isinstance` and annotations work, whose every call raises."""

    def refuse(*args: object, **options: object) -> NoReturn:
        raise NotImplementedError(f"tinygrad_lite has no {name}: {advice}")

    # `x.type(cuda.FloatTensor)` makes no call, but asks the class for its dtype.
    refusing = type("Absent", (type,), {"__call__": refuse, "dtype": property(refuse)})
    return refusing(name.rpartition(".")[2], (), {"__doc__": f"An error: {advice}."})


_KEEP_DENSE = "tensors are dense. Write `x = zeros(size); x[tuple(indices)] = values`, and multiply with `@`"
sparse_coo_tensor = absent("sparse_coo_tensor", _KEEP_DENSE)
spmm = absent("spmm", _KEEP_DENSE)
DistributedSampler = absent("DistributedSampler", "use distributed.ShardedLoader in place of the DataLoader")
load_url = absent("model_zoo.load_url", "fetch the file yourself, and `load` it")
