"""Scoring a user's table as it stands: nothing is fetched, merged, dropped or stored."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain

import pyarrow as pa

from vo_qsel import __version__
from vo_qsel.archives.converting import convert
from vo_qsel.archives.recognise import pick_columns, taken_names
from vo_qsel.archives.surveys import load_declared, survey_named
from vo_qsel.errors import InputError
from vo_qsel.models.interface import Model
from vo_qsel.models.registry import DEFAULT_MODEL
from vo_qsel.parallel import in_threads
from vo_qsel.selection.cuts import Cuts
from vo_qsel.selection.own_columns import layout
from vo_qsel.selection.recipe import check_z_range
from vo_qsel.selection.scoring import scored_columns
from vo_qsel.tables.arrays import side_by_side
from vo_qsel.tables.columns import Header
from vo_qsel.tables.metadata import TableInfo

BATCH_ROWS = 131_072
_FOR_INFORMATION = ("ra", "dec", "ebv", "u0", "g0", "r0", "i0", "z0")
"""Added only where the user has no column of that name."""


class Classification:
    """A table's rows, in order, with their own columns and the added ones. Rows are scored as they are read."""

    def __init__(
        self,
        rows: pa.Table | pa.RecordBatchReader,
        model: Model,
        cuts: Cuts | None = None,
        z_range: tuple[float, float] | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> None:
        check_z_range(z_range)
        self._model, self._cuts, self._z_range = model, cuts or Cuts(), z_range
        self._surveys = list(load_declared().values())
        sample, self._pieces = _pieces(rows)
        self._picks, self.notes = pick_columns(sample, columns or {})
        self.taken = taken_names(self._picks)
        self.counts: Counter[str] = Counter()
        """The count after each cut, of the rows read so far."""
        # A trained model names its own missing inputs, which need not be SDSS's.
        if model.name == DEFAULT_MODEL and not self._picks.keys() & set(survey_named("sdss").measurements):
            raise no_magnitudes_error(sample.schema)

        ours = self._added(sample.slice(0, 0))
        own_names = {name.lower() for name in sample.schema.names}
        ours = ours.drop_columns(
            [name for name in _FOR_INFORMATION if name in own_names & {*ours.schema.names}]
        )
        self._layout = layout(sample.schema, ours.schema, ())
        self.notes += self._layout.notes
        own = TableInfo.of(sample.schema)
        # A recipe among the user's provenance would describe some other list.
        kept = {key: value for key, value in own.provenance.items() if key == "simulated"}
        stated = {"software": f"vo-qsel {__version__}", "model": model.name, "model_version": model.version}
        self.schema = self._layout.schema.with_metadata(
            TableInfo(own.name, own.description, kept | stated).metadata
        )

    def reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.schema, self._batches())

    def _batches(self) -> Iterator[pa.RecordBatch]:
        for own, ours in in_threads(lambda piece: (piece, self._added(piece)), self._pieces):
            self.counts.update({"rows": len(own)})
            self.counts.update({step: int(kept.sum()) for step, kept in self._cuts.steps(ours)})
            yield from self._layout.join(own, ours).replace_schema_metadata(self.schema.metadata).to_batches()

    def _added(self, own: pa.Table) -> pa.Table:
        sources = convert(own, self._picks, self._surveys)
        position = sources.select([name for name in ("ra", "dec") if name in sources.schema.names])
        return side_by_side(position, scored_columns(sources, self._model, self._cuts, self._z_range))


def no_magnitudes_error(schema: pa.Schema) -> InputError:
    return InputError(
        f"No SDSS magnitudes were recognised. {Header(schema).listing()} "
        "Name them, as in --column psf_u=NAME, or all five with --column 'psf_{band}=mag_{band}'. "
        "If the table has only positions, vo-qsel select --table fetches them, unless it is offline."
    )


def _pieces(rows: pa.Table | pa.RecordBatchReader) -> tuple[pa.Table, Iterator[pa.Table]]:
    """Rows by which to recognise the columns, and then every row, a piece at a time."""
    if isinstance(rows, pa.Table):
        return rows, (rows.slice(start, BATCH_ROWS) for start in range(0, max(len(rows), 1), BATCH_ROWS))
    pieces = (pa.table(batch) for batch in rows)
    first = next(pieces, rows.schema.empty_table())
    return first, chain([first], pieces)
