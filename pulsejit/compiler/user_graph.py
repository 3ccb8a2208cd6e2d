"""The graph that users hold: the compiler's own, with the later stages as methods."""

import os
from typing import Self

from pulsejit import graph
from pulsejit.compiler import transforms
from pulsejit.graph import identity


class Graph(graph.Graph):
    """A model: build it with the operations that it inherits, or get one from `pulsejit.load`."""

    @classmethod
    def copy_of(cls, source: graph.Graph) -> Self:
        """A graph that a reader or a pass made, as one for users. The two share their ops and weights."""
        return identity.unflatten(cls, identity.flatten(source))

    def transform(self, name: str, **options: object) -> Self:
        """A new graph, made by the transform called `name` with its `options`.

        The names are "declutter", "optimize", "blockify", "batchify_data_free" and "pulse".

        Example:

            print(model.transform("pulse", pulse=4))
        """
        return self.copy_of(transforms.transform(self, name, **options))

    def declutter(self) -> Self:
        return self.transform("declutter")

    def optimize(self) -> Self:
        return self.transform("optimize")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph to `path` as NNEF: a folder, `.nnef.tar` or `.nnef.tgz`.

        Example:

            model.save("model.nnef.tgz")
        """
        from pulsejit.formats import nnef  # builds its parser, which takes a while

        nnef.write(self, path)
