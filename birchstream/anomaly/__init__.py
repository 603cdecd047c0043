"""Finding incidents. `Monitor` runs these steps for an encoded stream:

1. `baseline`, `scoring` and `flags` score each row, and flag those that are far from all usual ones.
2. `following` takes it to its series, whose `arrays` the `tracker` holds. As `ticks` pass, `rates` and `means` add
   evidence to `watches`; the `courses` of metrics are judged row by row. The thresholds are in `rules`.
3. The `ledger` turns what passes them into `signals`, joins those into `groups`, and raises alerts but for `habits`.
4. The `recorder` keeps the `series` for the store. `table` has the records' schemas, and `wording` the messages.

`Baseline.of(leaves).score(rows)` scores plain arrays against leaf features. Names load on first use, so that reading a
store's groups does not import numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
