"""Writing a run's pieces into a draft of the store, so that an interrupted run can go on from them."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

from vo_qsel.selection.cuts import best_first
from vo_qsel.selection.plans import Piece, with_row_ids
from vo_qsel.store.parts import SKY_INDEX, read_part, write_part
from vo_qsel.store.records import CANDIDATES_FILE, LISTING_FILE, StoredTable, Summary
from vo_qsel.store.store import Store
from vo_qsel.tables.declared import declared_schema
from vo_qsel.tables.metadata import TableInfo


class RunDraft:
    """A piece is two files: its rows, and then its candidates with its counts, which mark it as finished."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._candidates: list[pa.Table] = []
        self.files: list[Path] = []
        self.tally: Counter[str] = Counter()
        self.n_rows = 0
        while (marker := self._marker(self.n_pieces)).exists():
            self._record(read_part(marker))

    @property
    def n_pieces(self) -> int:
        return len(self._candidates)

    def _part(self, number: int) -> Path:
        return self._folder / f"part-{number:06}.parquet"

    def _marker(self, number: int) -> Path:
        return self._folder / f"finished-{number:06}.parquet"

    def add(self, piece: Piece) -> None:
        rows = with_row_ids(piece.rows, self.n_rows)
        if len(rows):
            write_part(rows, self._part(self.n_pieces))
        counts = json.dumps({"n_rows": len(rows), "tally": piece.tally})
        candidates = rows.filter(rows["is_candidate"]).replace_schema_metadata({"counts": counts})
        write_part(candidates, self._marker(self.n_pieces))
        self._record(candidates)

    def _record(self, candidates: pa.Table) -> None:
        counts = json.loads(candidates.schema.metadata[b"counts"])
        if counts["n_rows"]:
            self.files.append(self._part(self.n_pieces))
        self.n_rows += counts["n_rows"]
        self.tally.update(counts["tally"])
        self._candidates.append(candidates.replace_schema_metadata())

    def candidates(self) -> pa.Table:
        """In sky order."""
        return pa.concat_tables(self._candidates)

    def commit(self, store: Store, name: str, summary: Summary, info: TableInfo) -> None:
        candidates = self.candidates().replace_schema_metadata(info.metadata)
        visible = candidates.drop_columns(SKY_INDEX)
        write_part(best_first(visible), self._folder / CANDIDATES_FILE)
        write_part(_listing(candidates, name, summary), self._folder / LISTING_FILE)
        table = StoredTable("runs", name, visible.schema, tuple(self.files), self.n_rows, ("ra", "dec"))
        folder = store.add(self._folder, table, summary)
        for number in range(self.n_pieces):
            (folder / self._marker(number).name).unlink(missing_ok=True)


def _listing(candidates: pa.Table, name: str, summary: Summary) -> pa.Table:
    """The run's rows of ``qsel.candidates``: the same columns whatever the model and the surveys."""
    constants = {"run": name, "model": summary.model, "simulated": summary.simulated}
    columns = {name: candidates[name] for name in candidates.schema.names}
    columns |= {key: pa.repeat(value, len(candidates)) for key, value in constants.items()}
    columns["candidate_id"] = pa.array(np.char.add(f"{name}:", candidates["row_id"].to_numpy().astype(str)))
    schema = declared_schema("qsel.candidates")
    arrays = [
        columns[field.name].cast(field.type, safe=False)
        if field.name in columns
        else pa.nulls(len(candidates), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(arrays, schema=schema).append_column(SKY_INDEX, candidates[SKY_INDEX])
