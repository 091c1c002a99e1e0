"""Where a fit's rows are: in memory, in groups or windows, in Dask, or nowhere. See `base.py`."""
