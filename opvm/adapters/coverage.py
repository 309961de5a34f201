"""Which classes each source labels. A class that it does not label is not background there."""

from collections.abc import Sequence

from opvm.dataset.reading import Dataset
from opvm.dataset.tables import among
from opvm.dataset.writing import EDITED, Writer

IMPORTED = "imported"  # the label_origin


def labelled_classes(dataset: Dataset, source: str) -> list[str]:
    """Once annotators have been through all of a source's labels, the classes that they added count too."""
    stated = dataset.manifest.sources[source].labelled_classes
    if stated is None:
        return dataset.classes
    own = dataset.pairs[dataset.pairs["source"] == source]
    if own["label_origin"].isin([IMPORTED, EDITED]).any():
        return stated
    drawn = set(dataset.boxes["label"][among(dataset.boxes["id"], own["id"].tolist())].unique())
    return [name for name in dataset.classes if name in stated or name in drawn]


def widen_classes(writer: Writer, classes: Sequence[str]) -> None:
    """For an import. Whoever labelled the other sources did not look for the classes that it brings."""
    manifest, pairs = writer.manifest, writer.pairs
    if manifest.classes and set(classes) - set(manifest.classes):
        for name in pairs["source"][pairs["label_origin"].notna()].unique():
            if manifest.sources[name].labelled_classes is None:
                manifest.sources[name].labelled_classes = list(manifest.classes)
    manifest.classes = list(classes)
