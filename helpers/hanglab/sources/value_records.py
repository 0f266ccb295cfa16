"""Decodes the probe's fingerprints."""

import math
from typing import Any

from hanglab.model.values import (
    Contribution,
    Key,
    LostResult,
    Parameter,
    Pass,
    Sample,
    Sharing,
    Trained,
    Values,
)
from hanglab.sources.call_records import Decoder, unpacked


def read_values(rows: list[Any], decoder: Decoder) -> Values:
    values = Values()
    for kind, *row in rows:
        if kind == "model":
            listed = [
                Parameter(name, tuple(shape), Sharing(sharing), ranks and unpacked(ranks))
                for name, shape, sharing, ranks in row[1]
            ]
            values.trained.append(Trained(listed, row[2]))
        elif kind == "weights":
            trained = values.trained[row[0]]
            trained.samples.append(_sample(row[1], row[2], len(trained.parameters), decoder))
        elif kind == "reductions":
            values.reductions += [
                Contribution(
                    group, seq, step, is_gradient, decoder.site(site), None if checksum == "nan" else checksum
                )
                for group, seq, step, is_gradient, site, checksum in row[0]
            ]
        elif kind == "batch":
            group, number, site, checksum = row
            values.batches.append(
                Contribution(group, number, number - 1, False, decoder.site(site), checksum)
            )
        elif kind == "key":
            group, seq, step, site, variable, checksum = row
            values.keys.append(Key(group, seq, step, decoder.site(site), variable, checksum))
        elif kind == "pass":
            values.passes.append(Pass(decoder.site(row[1]), *(row[2] or ())))
        elif kind == "trained":
            values.passes[row[0]].is_training = True
        elif kind == "copy":
            values.lost_results.append(LostResult(row[0], decoder.site(row[1]), *row[2:]))
        elif kind == "averaged":
            values.averages_weights = True
    return values


def _sample(facts: dict[str, Any], sums: list[Any], count: int, decoder: Decoder) -> Sample:
    # One object for every NaN, so that tuples which hold one can still be equal.
    numbers = [math.nan if one == "nan" else one for one in sums] if "nan" in sums else sums
    decoded: dict[str, Any] = {
        "moment": tuple(facts["moment"] or (math.inf, 0)),
        "site": decoder.site(facts["site"]) if "site" in facts else None,
    }
    return Sample(**facts | decoded, weights=numbers[:count], gradients=numbers[count:])
