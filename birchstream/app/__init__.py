"""The command line, the server, plots and Dask: what users run, built on the Engine and the store."""
