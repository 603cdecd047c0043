"""Writing shards on a Dask cluster, and merging stores into a new one."""
