"""Where a fit's rows are: in memory, in Dask partitions, or nowhere.

Every source has the same methods. `reduce` combines sums over the rows, `map` gives a result for
each row, `in_memory` gives the rows themselves, and `take` keeps some columns. What a source
cannot do, it refuses with the reason.
"""
